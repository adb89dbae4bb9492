"""A difference with its tensors and chunks moved, dropped, hidden or taken from another round."""

import copy
import struct

import pytest

from support import CHUNK, fx, gaussian, new_key, pack, proto, refused, write_safetensors
from support.decoder import Compact, checksum
from support.decoder.version2 import AGAINST_BASE
from support.keys import key_if_needed

OPTIONS = ("--base", "old.safetensors", "--key-file", "model.key")
BASE = {name: gaussian(2 * CHUNK + 50, 1, seed=i).astype("f2") for i, name in enumerate("abcd")}


def packed(spec, number):
    """Tensors a, b and c change in their first and last chunks, and d does not change."""
    model = {name: values.copy() for name, values in BASE.items()}
    for seed, name in enumerate("abc", 10 * number):
        model[name][:900] += gaussian(900, 1, seed=seed)
        model[name][-50:] += gaussian(50, 1, seed=seed)
    return proto.read(
        pack(model, spec, *OPTIONS[:2], *key_if_needed(spec, "model.key"), "--round", number)
    ).tensors


@pytest.fixture(autouse=True)
def base_and_key(own_folder):
    write_safetensors("old.safetensors", BASE)
    new_key()


def changed(thing, **fields):
    thing = copy.copy(thing)
    vars(thing).update(fields)
    return thing


def changed_parts(part, foreign):
    first, last = part.chunks[0], part.chunks[2]
    yield changed(part, chunks={})
    yield changed(part, chunks={0: first})
    yield changed(part, chunks={1: first, 2: last})
    yield changed(part, chunks={0: first, 1: first, 2: last})
    yield changed(part, chunks={0: last, 2: first})
    yield changed(part, chunks={0: first, 2: foreign.chunks[2]})
    yield changed(part, chunks=foreign.chunks)
    yield changed(part, kind=part.kind - AGAINST_BASE, chunks={0: first, 1: first, 2: last})
    yield changed(part, kind=part.kind + 1)
    yield changed(part, shape=part.shape[::-1])
    yield changed(part, name="e")


def mutations(ours, theirs):
    a, b, c, d = ours.parts
    for part in changed_parts(b, theirs.parts[1]):
        yield changed(ours, parts=[a, part, c, d])
    for parts in (
        [b, c, d],
        [a, c, d],
        [a, b, c],
        [d],
        [a, c, b, d],
        [a, b, b, c, d],
        [changed(a, name="b"), changed(b, name="a"), c, d],
        [a, b, changed(c, chunks={}), changed(d, chunks=c.chunks)],
        [changed(part, chunks={}) for part in ours.parts],
        [changed(part, round=9) for part in ours.parts],
        theirs.parts,
    ):
        yield changed(ours, parts=parts)
    yield changed(ours, note=theirs.note)
    yield changed(ours, base=2, base_round=4)


def check_refused(model, command=("save", "-o", "out.npz", "-i"), saying="tampered.pbuf"):
    proto.write("tampered.pbuf", model)
    said = refused("model", *command, "tampered.pbuf", *OPTIONS, saying=saying).stderr
    assert "wrong base" not in said


@pytest.mark.parametrize("spec", ["zstd", "quantize:bits=3+encrypted"])
def test_every_rearrangement_is_refused(spec):
    ours, theirs = packed(spec, 2), packed(spec, 3)
    for file in mutations(Compact(ours), Compact(theirs)):
        check_refused(file.serialize(reseal=False))
    whole = proto.read(pack(BASE, "zstd", "--round", 2)).tensors
    for i in range(len(ours)):
        before, after = ours[:i], ours[i + 1 :]
        for middle in ([], [ours[i], ours[i]], [ours[i - 1]], [theirs[i]], [whole[i]]):
            check_refused(proto.ModelProto(tensors=[*before, *middle, *after]))


@pytest.mark.parametrize("spec", ["zstd+encrypted", "quantize:bits=3+encrypted"])
def test_under_encryption_a_right_seal_does_not_help(spec):
    ours, theirs = Compact(packed(spec, 2)), Compact(packed(spec, 3))
    fx("model", "verify", proto.write("same.pbuf", ours.serialize()), *OPTIONS)
    for file in [*mutations(ours, theirs), changed(ours, recipe=theirs.recipe)]:
        check_refused(file.serialize())


def test_a_changed_tensor_cannot_pass_as_unchanged():
    """No chunk is left to fail, so only the note can tell: by its tag, or else by its checksum."""
    for spec, command, saying in (
        ("zstd+encrypted", ("save", "-o", "out.npz", "-i"), "fails authentication"),
        ("zstd", ("verify",), f"decodes to one that starts with {checksum(BASE):016x}"),
    ):
        file = Compact(packed(spec, 2))
        file.parts = [changed(part, chunks={}) for part in file.parts]
        check_refused(file.serialize(), command, saying)


@pytest.mark.parametrize(
    "spec, saying", [("zstd", "verify its base"), ("zstd+encrypted", "wrong base")]
)
def test_verify_finds_a_base_that_misstates_its_checksum(spec, saying):
    step = proto.write("step.pbuf", proto.ModelProto(tensors=packed(spec, 2)))
    impostor = Compact(packed("zstd", 3))
    other = {name: -values for name, values in BASE.items()}
    impostor.note = struct.pack("<QQ", checksum(other), checksum(BASE))
    offers = ["--base", proto.write("impostor.pbuf", impostor.serialize())]
    offers += ["--base", write_safetensors("other.safetensors", other)]
    refused("model", "verify", step, *offers, *OPTIONS[2:], saying=saying)
