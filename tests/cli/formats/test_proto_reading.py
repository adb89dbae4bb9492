"""What real protobuf writers produce, and what only looks like a proto."""

import gzip
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest

from support import assert_identical, fx, gaussian, load, proto, refused
from support.proto import varint

SAVE = ("model", "save", "-i", "in.pbuf", "-o", "out.pt")
VALUES = gaussian(2, 3)


def number(field, value):
    return varint(field << 3) + varint(value)


def blob(field, *parts):
    return varint(field << 3 | 2) + varint(sum(map(len, parts))) + b"".join(parts)


def pair(key, value):
    return blob(1, b"\x15" + struct.pack("<f", value), number(1, key))


NAME, SHAPE, DATA = blob(1, b"w"), blob(6, blob(2, b"\2\3")), blob(7, VALUES.tobytes())
UNKNOWN = number(90, 7) + blob(91, b"xyz") + b"\x41" + bytes(8) + b"\x4d" + bytes(4)
GROUP = b"\x53" + number(1, 1) + b"\x5b\x5c\x54"


@pytest.mark.parametrize(
    "content",
    [
        blob(1, NAME, blob(6, number(2, 2), number(2, 3)), DATA),
        blob(1, NAME, blob(6, blob(2, b"\2"), number(2, 3), UNKNOWN), DATA),
        blob(1, NAME, number(2, 0), number(3, 0), number(4, 0), SHAPE, DATA),
        blob(1, DATA, SHAPE, NAME),
        blob(1, blob(7, b"replaced"), blob(1, b"replaced"), NAME, SHAPE, DATA),
        UNKNOWN + blob(1, UNKNOWN, NAME, GROUP, SHAPE, DATA, UNKNOWN) + GROUP,
    ],
)
def test_any_valid_encoding(content):
    Path("in.pbuf").write_bytes(content)
    assert proto.read("in.pbuf").tensors[0].transformer_metadata[0].int_list == [2, 3]
    assert_identical(load("in.pbuf"), {"w": VALUES})


def test_map_entries_in_any_order_and_gzip_in_several_members():
    keys = gzip.compress(np.float32([70, 0]).tobytes()) + gzip.compress(np.float32([3]).tobytes())
    codebook = blob(6, pair(70, 3), pair(3, 9), blob(1), pair(3, 70), number(2, 3))
    Path("in.pbuf").write_bytes(blob(1, NAME, codebook, blob(6), blob(7, keys)))
    assert load("in.pbuf")["w"].tolist() == [3, 0, 70]


def test_scalars_empty_tensors_and_names():
    tensors = {
        "a/b:0": gaussian(),
        "größe": gaussian(1),
        '"层"\n': gaussian(0),
        "e": gaussian(3, 0),
    }
    assert_identical(load(proto.write("in.pbuf", proto.plain_model(tensors))), tensors)


def test_repeated_names_and_mixed_rounds_are_reported():
    model = proto.plain_model({"a": gaussian(2), "b": gaussian(3)}, round_number=4)
    model.MergeFrom(proto.plain_model({"a": VALUES}, round_number=5))
    proto.write("in.pbuf", model)
    refused(*SAVE, "--strict", saying="repeats the name 'a'")
    result = fx(*SAVE)
    assert "repeats the name 'a' 2 times" in result.stderr
    assert "4 in 'a', 5 in 'a'" in result.stderr
    got = load("in.pbuf")
    assert list(got) == ["a", "b"]
    assert_identical(got, {"a": VALUES, "b": gaussian(3)})


def codebook_tensor(keys, shape=b"\3"):
    return blob(1, NAME, blob(6, pair(0, 1), blob(2, shape)), blob(6), blob(7, keys))


def eden_tensor(size, *entries):
    metadata = blob(6, *(pair(*entry) for entry in enumerate(entries)), number(2, 16))
    return blob(1, NAME, metadata, blob(7, bytes(size)))


BAD_FILES = {
    "web page": b"\n\n<!DOCTYPE html>\n<html>" + b"<p>text</p>" * 200,
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "analytics": b'{"mean": [1, 2]}',
    "holds no state dict": pickle.dumps({"a": 1}),
    "FLARE's FOBS": b"d" + bytes(8) + b"\x19\x81\xad__fobs_type__\xa9some.Type",
    "gzip archive": gzip.compress(b"abc"),
    "pre-1.0": blob(1, blob(1, b"CNN")) + blob(2, NAME, blob(2, b"\1"), blob(4, bytes(4))),
    "holds a Python pickle": blob(1, NAME, blob(6), blob(7, pickle.dumps(print))),
    "custom pipeline packed it": blob(1, NAME, SHAPE, SHAPE, SHAPE, SHAPE, DATA),
    "has 20 bytes of data, but its shape [2, 3] needs 24": blob(1, NAME, SHAPE, blob(7, bytes(20))),
    "has 48 bytes": blob(1, NAME, SHAPE, blob(7, bytes(48))),
    "negative dimension": blob(1, NAME, blob(6, number(2, 2**64 - 1)), DATA),
    "2^40": blob(1, NAME, blob(6, *[number(2, 2**30)] * 3)),
    "NUL": blob(1, blob(1, b"a\0b"), SHAPE, DATA),
    "not UTF-8": blob(1, blob(1, b"\xff"), SHAPE, DATA),
    "runs past": blob(1, NAME, SHAPE, DATA[:-4]) + blob(1, NAME, SHAPE, DATA),
    "more values than its shape": codebook_tensor(gzip.compress(bytes(50_000_000), 1)),
    "fewer values": codebook_tensor(gzip.compress(bytes(8))),
    "gzip data is cut short": codebook_tensor(gzip.compress(bytes(12))[:-3]),
    "checksum": codebook_tensor(gzip.compress(bytes(12))[:-8] + bytes(8)),
    "cannot hold its shape": codebook_tensor(gzip.compress(bytes(12)), varint(2**30)),
    "key 0.5": codebook_tensor(gzip.compress(np.float32([0, 0.5, 0]).tobytes())),
    "not 1 to 8 bits": eden_tensor(5, 7, 16, 1, 16),
    "not EDEN's": eden_tensor(4, 7, 16, 1, 2**30),
    "shifts": blob(1, NAME, blob(6, pair(0, 1), blob(2, b"\2\3")), SHAPE, DATA),
}


@pytest.mark.parametrize("words", BAD_FILES)
def test_what_cannot_be_opened_is_named(words):
    Path("in.pbuf").write_bytes(BAD_FILES[words])
    refused(*SAVE, saying=["in.pbuf", words])
