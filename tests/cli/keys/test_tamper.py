"""Tensors and chunks dropped, repeated, swapped, renamed and spliced in from another file."""

import struct

import pytest

from support import CHUNK, fx, gaussian, new_key, pack, proto, refused
from support.decoder import Envelope, label_of
from support.keys import key_if_needed

SPECS = ["zstd", "quantize", "encrypted", "quantize:bits=3+zstd+encrypted"]


def packed(spec, seed):
    tensors = {name: gaussian(3, CHUNK, seed=seed + i) for i, name in enumerate("abc")}
    return list(
        proto.read(pack(tensors, spec, *key_if_needed(spec, "model.key"), "--round", 2)).tensors
    )


def changed(tensor, **fields):
    copy = type(tensor).FromString(tensor.SerializeToString())
    for name, value in fields.items():
        setattr(copy, name, value)
    return copy


def reshaped(tensor):
    copy = changed(tensor)
    copy.transformer_metadata[0].int_list.reverse()
    return copy


def with_chunks(tensor, choose):
    """The table moves with the chunks, so that each still matches its checksum."""
    envelope = Envelope(tensor)
    envelope.chunks = choose(envelope.chunks)
    return changed(tensor, data_bytes=envelope.serialize()[:-8] + tensor.data_bytes[-8:])


def mutations(ours, theirs):
    a, b, c = ours
    for i in range(3):
        before, tensor, after = ours[:i], ours[i], ours[i + 1 :]
        foreign = Envelope(theirs[i]).chunks
        yield before + after
        yield [*before, tensor, tensor, *after]
        for replacement in (
            ours[i - 1],
            theirs[i],
            reshaped(tensor),
            changed(tensor, name="d"),
            with_chunks(tensor, lambda chunks: chunks[:2]),
            with_chunks(tensor, lambda chunks: [*chunks, chunks[2]]),
            with_chunks(tensor, lambda chunks: [chunks[0], chunks[0], chunks[2]]),
            with_chunks(tensor, lambda chunks: chunks[::-1]),
            with_chunks(tensor, lambda chunks, foreign=foreign: [*chunks[:2], foreign[2]]),
        ):
            yield [*before, replacement, *after]
    yield [b, a, c]
    yield [changed(a, name="b"), changed(b, name="a"), c]
    yield [a, changed(b, data_bytes=c.data_bytes), changed(c, data_bytes=b.data_bytes)]
    yield [changed(tensor, round_number=3) for tensor in ours]


def resealed(tensors):
    """As a forger would: every place, label, link and checksum is made right."""
    link = 0
    for position, tensor in enumerate(tensors):
        envelope = Envelope(tensor)
        place = struct.pack("<II", position, len(tensors)) + label_of(
            tensor.name, tensor.round_number
        )
        envelope.head, envelope.link = envelope.head[:1] + place + envelope.head[25:], link
        yield changed(tensor, data_bytes=envelope.serialize())
        link = envelope.seal


def check_refused(tensors):
    path = proto.write("tampered.pbuf", proto.ModelProto(tensors=tensors))
    save = "model", "save", "-i", path, "-o", "out.npz", "--key-file", "model.key"
    refused(*save, saying="tampered.pbuf")


@pytest.mark.parametrize("spec", SPECS)
def test_every_rearrangement_is_refused(spec):
    new_key()
    for tensors in mutations(packed(spec, 0), packed(spec, 10)):
        check_refused(tensors)


@pytest.mark.parametrize("spec", SPECS[2:])
def test_under_encryption_right_checksums_do_not_help(spec):
    new_key()
    ours = packed(spec, 0)
    proto.write("same.pbuf", proto.ModelProto(tensors=resealed(ours)))
    fx("model", "verify", "same.pbuf", "--key-file", "model.key")
    # With a chunk too many or too few, it is not an envelope that could be sealed.
    sealable = [
        tensors
        for tensors in mutations(ours, packed(spec, 10))
        if all(abs(len(t.data_bytes) / len(ours[0].data_bytes) - 1) < 0.1 for t in tensors)
    ]
    assert len(sealable) > 25
    for tensors in sealable:
        check_refused(resealed(tensors))
