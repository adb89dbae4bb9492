"""Metadata: through safetensors, shards, templates, aggregates and fx's own pipelines."""

import json
import struct
from pathlib import Path

import pytest
from xxhash import xxh3_64_intdigest as xxh3

from support import (
    assert_identical,
    decoder,
    flipped,
    fx,
    fx_json,
    load,
    new_key,
    proto,
    refused,
    small_model,
    write_safetensors,
)
from support.keys import key_if_needed

METADATA = {"format": "tf", "note": 'a "secret"\n\x1b[2J\u202e é 😀', "": ""}
KEY = ("--key-file", "model.key")
APPENDIX_TAG = b"\xfa\x7f"


def metadata_in(path):
    content = Path(path).read_bytes()
    return json.loads(content[8 : 8 + struct.unpack_from("<Q", content)[0]])["__metadata__"]


def source(metadata=METADATA, name="in.safetensors", seed=0):
    return write_safetensors(name, small_model(seed), metadata)


def saved(path, *options):
    load(path, *options)
    return metadata_in("loaded.safetensors")


def packed(path, spec, *options, to="m.pbuf"):
    fx("model", "pack", "-i", path, "-o", to, "--pipeline", spec, "--force", *options)
    return Path(to)


def split(path):
    """A proto's tensors, and the contents of its appendix, which is under 128 bytes."""
    content = path.read_bytes()
    start = next(
        at
        for at in range(len(content) - 131, len(content))
        if content[at : at + 3] == APPENDIX_TAG + bytes([(len(content) - at - 3) % 256])
    )
    return content[:start], content[start + 3 :]


def with_appendix(tensors, stored):
    """Seals `stored` as fx-pbuf(5) says."""
    appendix = stored + struct.pack("<Q", xxh3(stored, seed=xxh3(tensors[-8:])))
    return tensors + APPENDIX_TAG + bytes([len(appendix)]) + appendix


@pytest.mark.parametrize("given", [None, {"note": "x"}, METADATA, {"round": "7"}, {"round": "x"}])
def test_safetensors_keeps_it_and_always_has_a_format(given):
    assert saved(source(given), "--dtype", "float16") == {"format": "pt", **(given or {})}


def test_the_option_adds_and_replaces():
    options = [f"--metadata={entry}" for entry in ("note=1", "note=a=b", "empty=", "round=3")]
    assert saved(source(), *options) == {**METADATA, "note": "a=b", "empty": "", "round": "3"}


@pytest.mark.parametrize(
    ("entry", "output", "saying"),
    [
        ("note", "o.safetensors", "KEY=VALUE"),
        ("=x", "o.safetensors", "KEY=VALUE"),
        ("a=\udcff", "o.safetensors", "UTF-8"),
        ("a=b", "o.npz", "no place"),
        ("a=b", "o.pbuf", "no place"),
    ],
)
def test_the_option_is_refused(entry, output, saying):
    arguments = "-i", source(), "-o", output, "--metadata", entry
    refused("model", "save", *arguments, saying=saying, status=2)


def test_what_is_left_out_is_told():
    assert "metadata" in fx("model", "save", "-i", source(), "-o", "o.npz").stderr
    odd = source({"epochs": 3, "note": "x"})
    assert "'epochs'" in fx("model", "save", "-i", odd, "-o", "o.safetensors").stderr
    assert metadata_in("o.safetensors") == {"format": "pt", "note": "x"}


def test_every_shard_has_it():
    fx("model", "save", "-i", source(), "-o", "m.safetensors", "--max-shard-size", "100")
    shards = list(Path().glob("m-*.safetensors"))
    assert len(shards) > 1
    assert all(metadata_in(shard) == METADATA for shard in shards)
    assert saved("m.safetensors.index.json") == METADATA


def test_a_template_keeps_its_own():
    template = source({"licence": "MIT", "round": "2"}, "t.safetensors")
    want = {"format": "pt", "licence": "MIT", "round": "2", "a": "b"}
    assert saved(source(), "--into", template, "--metadata", "a=b") == want
    assert saved(source({"round": "5"}), "--into", template)["round"] == "5"


def test_an_aggregate_keeps_only_what_all_sites_agree_on():
    each = [{"note": "x", "site": "a", "ward": "7"}, {"note": "x", "site": "b"}, {"note": "x"}]
    sites = [source(metadata, f"{i}.safetensors") for i, metadata in enumerate(each)]
    fx("model", "aggregate", *sites, "-o", "o.safetensors", "--metadata", "by=me")
    assert metadata_in("o.safetensors") == {"format": "pt", "note": "x", "by": "me"}
    fx("model", "aggregate", *sites, "--into", sites[0], "-o", "copy.safetensors")
    assert metadata_in("copy.safetensors") == {"format": "pt", "note": "x"}


@pytest.mark.parametrize("is_difference", [False, True])
@pytest.mark.parametrize("spec", ["zstd", "quantize", "zstd+encrypted", "quantize+encrypted"])
def test_pipelines_keep_it(spec, is_difference):
    new_key()
    base = ("--base", source({"old": "x"}, "base.safetensors", 1)) if is_difference else ()
    path = packed(source(), spec, *key_if_needed(spec, "model.key"), *base)
    assert saved(path, *KEY, *base) == {**METADATA, "round": "0"}
    assert len(proto.read(path).tensors) == len(small_model())
    assert (b"secret" in path.read_bytes()) == ("encrypted" not in spec)
    if "quantize" in spec and not base:  # A lossy average is always a difference.
        base = "--base", source({"old": "x"}, "base.safetensors", 1)
    fx(
        "model",
        "aggregate",
        path,
        path,
        "-o",
        "mean.pbuf",
        "--bad-sites=keep",  # The base is unrelated.
        "--pipeline",
        spec,
        *key_if_needed(spec, "model.key"),
        *base,
    )
    assert saved("mean.pbuf", *KEY, *base)["note"] == METADATA["note"]


def test_a_reader_that_knows_nothing_of_it_gets_the_tensors():
    path = packed(source(), "zstd")
    assert_identical(decoder.decode(path), small_model())
    proto.write(path, proto.read(path))
    assert saved(path)["note"] == METADATA["note"]


@pytest.mark.parametrize(("spec", "metadata"), [("none", METADATA), ("zstd", {"format": "pt"})])
def test_a_proto_does_not_grow(spec, metadata):
    bare = packed(source({"round": "4"}), spec).read_bytes()
    assert packed(source({**metadata, "round": "4"}), spec).read_bytes() == bare


def test_any_damage_shows():
    path = packed(source({"a": "b"}), "zstd")
    whole, (tensors, _) = path.read_bytes(), split(path)
    for at in range(len(tensors), len(whole)):
        for damaged in whole[:at], flipped(whole, at):
            path.write_bytes(damaged)
            fx("model", "verify", path, status=1)
    path.write_bytes(tensors)
    refused("model", "verify", path, saying=["metadata", "missing"])


@pytest.mark.parametrize("text", [b'{"a":1}', b"[]", b'{"a":"\xff"}', b'{"a":"b"'])
def test_malformed_contents_are_refused(text):
    path = packed(source({"a": "b"}), "zstd")
    tensors, _ = split(path)
    assert with_appendix(tensors, b'{"a":"b"}') == path.read_bytes()
    path.write_bytes(with_appendix(tensors, text))
    refused("model", "inspect", path, saying="its metadata")


def test_under_encryption_a_new_checksum_does_not_help():
    new_key()
    _, other = split(packed(source({"a": "c"}), "encrypted", *KEY))
    path = packed(source({"a": "b"}), "encrypted", *KEY)
    tensors, own = split(path)
    for stored in other[:-8], flipped(own[:-8], 0), b'{"a":"c"}':
        path.write_bytes(with_appendix(tensors, stored))
        refused("model", "verify", path, *KEY, saying=["its metadata", "authentication"])
    path.write_bytes(with_appendix(packed(source(None), "encrypted", *KEY).read_bytes(), other))
    assert saved(path, *KEY) == {"format": "pt", "round": "0"}


def test_inspect_shows_it_safely():
    new_key()
    path = packed(source(), "encrypted", *KEY)
    assert fx_json("model", "inspect", path, "--json")["metadata"] is None
    assert "metadata      encrypted" in fx("model", "inspect", path).stdout
    assert fx_json("model", "inspect", path, "--json", *KEY)["metadata"] == METADATA
    shown = fx("model", "inspect", source({**METADATA, "long": "x" * 5000})).stdout
    assert 'note: a "secret"' in shown
    assert "x" * 200 + "...\n" in shown
    assert not {"\x1b", "\u202e"} & set(shown)
