"""Past a limit of fx(1) the refusal is immediate, and needs next to no memory."""

import json
import struct
import zipfile
from pathlib import Path

import pytest

from support import fx, gaussian, pack, proto, refused, with_little_memory
from support.decoder import Envelope


def in_proto(name="w", data=b"", metadata=({"int_list": [0]},)):
    return proto.add_tensor(proto.ModelProto(), name, data, metadata).SerializeToString()


def in_safetensors(name="w", shape=(0,), size=0):
    entry = {"dtype": "F32", "shape": list(shape), "data_offsets": [0, size]}
    header = json.dumps({name: entry}).encode()
    return struct.pack("<Q", len(header)) + header


def in_zip(members):
    with zipfile.ZipFile("made.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return Path("made.zip").read_bytes()


def in_npz(shape, padding=0):
    header = (
        f"{{'descr': '<f4', 'fortran_order': True, 'shape': {shape}}}".encode() + b" " * padding
    )
    return in_zip({"w.npy": b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header})


def in_pickle(code):
    return in_zip({"m/data.pkl": b"\x80\2" + code + b".", "m/version": "3\n"})


def with_huge_shape(spec):
    model = proto.read(pack({"w": gaussian(2000)}, spec))
    model.tensors[0].transformer_metadata[0].int_list[:] = [1 << 20, 1 << 10]
    return model.SerializeToString()


def with_huge_chunk():
    model = proto.read(pack({"w": gaussian(5)}, "zstd"))
    envelope = Envelope(model.tensors[0])
    envelope.chunks = [bytes(1 << 20)]
    model.tensors[0].data_bytes = envelope.serialize()
    return model.SerializeToString()


MODELS = {
    "rank": (lambda: in_proto(metadata=[{"int_list": [1] * 65}]), "the limit is 64"),
    "values": (lambda: in_proto(metadata=[{"int_list": [1 << 30] * 3}]), "2^40"),
    "name": (lambda: in_proto("n" * 4097), "4096 bytes"),
    "entries": (lambda: in_proto(metadata=[{}] * 65), "64 metadata"),
    "tensors": (lambda: in_proto() * 1_000_001, "1000000 tensors"),
    "message": (lambda: b"\n\xff\xff\xff\xff\7" + in_proto()[2:], "cut short"),
    "chunk": (with_huge_chunk, "does not fit"),
    **{
        spec: (lambda s=spec: with_huge_shape(s), "tensor 'w'")
        for spec in ("none", "zstd", "kc", "eden")
    },
    "header": (lambda: struct.pack("<Q", 100_000_001) + b'{"w":', "100000000"),
    "safetensors rank": (lambda: in_safetensors(shape=[0] * 65), "64"),
    "safetensors name": (lambda: in_safetensors("n" * 4097), "4096 bytes"),
    "safetensors size": (lambda: in_safetensors(shape=[1 << 36], size=1 << 38), "cut short"),
    "npy shape": (lambda: in_npz((1 << 18, 1 << 18)), "'w"),
    "npy header": (lambda: in_npz((1,), padding=10_000), "header"),
    "pickle text": (lambda: in_pickle(b"X\xff\xff\xff\x7f"), "pickle"),
    "pickle memo": (lambda: in_pickle(b"}r\xff\xff\xff\x7f"), "pickle"),
    "pickle size": (lambda: in_pickle(bytes(100_000_001)), "100000000"),
}


@pytest.mark.parametrize("name", MODELS)
def test_models(name):
    make, saying = MODELS[name]
    Path("model").write_bytes(make())
    refused("model", "verify", "model", "--threads", 1, saying=saying, **with_little_memory(205))


def laughs():
    levels = [f"a{i}: &a{i} {{x: [{', '.join([f'*a{i - 1}'] * 9)}]}}" for i in range(1, 12)]
    return "\n".join(["a0: &a0 {}", *levels])


@pytest.mark.parametrize(
    ("make", "saying"),
    [
        (lambda: "a: " + "[" * 100_000, "100"),
        (laughs, "1000000"),
        (lambda: "#" * (17 << 20), "limit"),
    ],
)
def test_plans(make, saying):
    Path("plan.yaml").write_text(make())
    result = fx("plan", "validate", "plan.yaml", status=1, **with_little_memory(200))
    assert saying in result.stdout


def test_the_limits_themselves_are_allowed():
    Path("model").write_bytes(in_proto("n" * 4096, bytes(4), [{"int_list": [1] * 64}]))
    fx("model", "verify", "model", **with_little_memory(200))
