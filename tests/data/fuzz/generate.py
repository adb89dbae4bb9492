"""Usage: generate.py FOLDER. Writes inputs that each fuzz target must refuse, a folder for each.

The targets in tests/fuzz say how they cut up an input, and fx-pbuf(5) has the layouts.
"""

import json
import struct
import sys
from pathlib import Path

FLOAT32, ZSTD = 11, 1


def field(number, content):
    """A protobuf field of under 128 bytes."""
    return bytes([number << 3 | 2, len(content)]) + content


def tensor(shape, data, name=b"w"):
    """`shape` is in varints."""
    return field(1, field(1, name) + field(6, field(2, shape)) + field(7, data))


def envelope(dtype=FLOAT32, stage=ZSTD, version=1, header_size=0, chunk=bytes(5)):
    head = struct.pack("<BIIBBBH", dtype, 0, 0, stage, version, 0, header_size)
    return struct.pack("<HH", 1, len(head)) + head + chunk


def compact(total=1, base=1, kind=128 + FLOAT32, skipped=0, size=5, table_size=6, note=bytes(16)):
    """A difference of one float32 value. The target makes its checksum and seal right."""
    opening = bytes([total, base, 5, ZSTD, 1, 0, 0, 0])
    table = struct.pack("<BBIB", skipped, size, 0, table_size)
    data = opening + bytes([kind]) + bytes(5) + table + note + struct.pack("<HQ", len(note), 0)
    metadata = field(6, field(2, b"\1")) + field(6, field(2, b"\xf8\xcc\xe1\xb3\6\2"))
    return field(1, field(1, b"w") + metadata + field(7, data))


def stored(form, content):
    """A chunk of four float32 values."""
    return struct.pack("<BBHB", 0, FLOAT32, 4, form) + content


def safetensors(dtype="F32", shape=(1,), offsets=(0, 4)):
    entry = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
    return json.dumps({"w": entry}).encode() + bytes(4)


def npy(descr="<f4", shape=(1,)):
    header = repr({"descr": descr, "fortran_order": False, "shape": shape}).encode() + b"\n"
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + bytes(4)


def objects(items):
    """The pickle of a NumPy array of objects. `items` is their opcodes."""
    return b"\x80\3cnumpy.core.multiarray\n_reconstruct\n)R(K\1)N\x89(" + items + b"ltb."


def parameters(content):
    """Flower's Parameters with one tensor of under 256 bytes."""
    tensors = b"}Vtensors\n]C" + bytes([len(content)]) + content + b"as"
    return objects(b"cflwr.common.typing\nParameters\n)\x81" + tensors + b"b")


def old_torch(keys=b"V0\n", count=1):
    """A checkpoint from before PyTorch 1.6, of one float32 value."""
    storage = b"(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nK\1NtQ"
    state = b"}Vw\nctorch._utils\n_rebuild_tensor\n(" + storage + b"K\0))tRs."
    opening = b"L119547037146038801333356L\n.I1001\n.}."
    return opening + state + b"(" + keys + b"l." + struct.pack("<Qf", count, 1)


INPUTS = {
    "proto": {
        "cut-short": tensor(b"\1", bytes(4))[:-1],
        "too-few-values": tensor(b"\2", bytes(4)),
        "shape-overflows": tensor(b"\xff\xff\xff\xff\7" * 3, bytes(4)),
    },
    "envelope": {
        "unknown-dtype": envelope(dtype=255),
        "unknown-stage": envelope(stage=255),
        "later-stage-version": envelope(version=255),
        "header-past-the-end": envelope(header_size=0xFFFF),
        "empty-chunk": envelope(chunk=b""),
    },
    "compact": {
        "tensor-dropped": compact(total=2),
        "unknown-kind-of-base": compact(base=3),
        "against-no-base": compact(base=0),
        "unknown-dtype": compact(kind=127),
        "skips-past-the-end": compact(skipped=1),
        "chunk-past-the-end": compact(size=6),
        "bytes-left-over": compact(size=4),
        "table-past-the-start": compact(table_size=254),
        "note-too-short": compact(note=bytes(15)),
    },
    "zstd": {
        "unknown-form": stored(255, bytes(16)),
        "raw-too-short": stored(0, bytes(15)),
        "frame-cut-short": stored(1, b"\x28\xb5\x2f\xfd"),
        "plane-past-the-end": stored(2, b"\xfc\xff\xff"),
    },
    "exact": {
        "unknown-form": stored(7, bytes(16)),
        "shift-too-great": stored(5, bytes([32, 0, 0])),
        "no-table": stored(4, b"\0"),
        "token-too-great": stored(5, bytes([0, 63, 1]) + b"\xff" * 16),
        "low-bits-cut-short": stored(5, bytes([0, 63, 0, 0])),
        "changes-too-short": stored(6, bytes(2 + 15)),
    },
    "quantize": {
        "unknown-form": stored(255, bytes(16)),
        "step-is-nan": stored(1, struct.pack("<f", float("nan")) + b"\0\0\x80" + bytes(12)),
        "no-table": stored(1, struct.pack("<f", 1) + b"\0\0\x80"),
        "token-too-great": stored(1, struct.pack("<f", 1) + b"\0\0\x80" + b"\xff" * 48),
    },
    "safetensors": {
        "unknown-dtype": safetensors(dtype="F33"),
        "offsets-reversed": safetensors(offsets=(4, 0)),
        "data-past-the-end": safetensors(shape=(2,), offsets=(0, 8)),
        "shape-overflows": safetensors(shape=(1 << 40, 1 << 40)),
    },
    "npy": {
        "header-cut-short": npy()[:20],
        "objects": npy(descr="|O"),
        "negative-dimension": npy(shape=(-1,)),
        "too-few-values": npy(shape=(2,)),
    },
    "lone_npy": {
        "header-cut-short": npy()[:20],
        "objects-without-a-pickle": npy(descr="|O"),
        "shape-overflows": npy(shape=(1 << 40, 1 << 40)),
    },
    "flower": {
        "cut-short": parameters(npy())[:-9],
        "tensor-is-no-array": parameters(b"w"),
        "tensor-of-objects": parameters(npy(descr="|O")),
        "too-few-values": parameters(npy(shape=(2,))),
        "array-without-a-state": objects(b"cnumpy.core.multiarray\n_reconstruct\n)R"),
    },
    "old_torch": {
        "pickle-cut-short": old_torch()[:60],
        "storage-absent": old_torch(keys=b""),
        "storage-repeated": old_torch(keys=b"V0\nV0\n"),
        "storage-too-short": old_torch(count=0),
        "count-overflows": old_torch(count=1 << 62),
    },
    "pickle": {
        "empty-stack": b"\x80\2R.",
        "no-mark": b"\x80\2}u.",
        "absent-memo": b"\x80\2h\7.",
        "string-past-the-end": b"\x80\2X\xff\xff\xff\xffw.",
        "holds-itself": b"\x80\2}q\0X\1\0\0\0wh\0s.",
    },
    "plan": {
        "not-utf8": b"a: \xff\n",
        "absent-anchor": b"a: *b\n",
        "holds-itself": b"a: &a [*a]\n",
        "unclosed": b"a: " + b"[" * 300,
        "unknown-pipeline": b"compression_pipeline: {template: absent}\n",
    },
    "legend": {
        "cut-escape": b'{"id2label": {"0": "\\u000',
        "cut-infinity": b'{"a": Infin',
        "odd-entries": b'{"label2id": {"a": []}, "added_tokens": [{"id": "b"}, []]}',
    },
    "adapter_config": {
        "counted-repeat": b'{"peft_type": "LORA", "rank_pattern": {"(a{999}){999}": 1}}',
        "no-object": b"[]",
        "rank-zero": b'{"peft_type": "LORA", "r": 0, "alpha_pattern": []}',
    },
    "requirements": {
        "no-version": b"openfl==",
        "unclosed-extras": b"openfl[a\n]==1.9",
    },
    "spec": {
        "empty-stage": b"zstd++encrypted",
        "no-value": b"zstd:level=",
        "number-overflows": b"quantize:max_error=1e999",
        "wrong-order": b"encrypted+quantize",
    },
    "keras": {
        "config-cut-short": b'{"config": {"a": NaN, "b": "\\',
        "nested-too-deep": b"{}\n" + b"a/" * 101 + b"vars/0",
        "weight-in-a-weight": b"{}\nd/vars/0\nd/vars/0/vars/1",
    },
    "keras_archive": {
        "config-cut-short": b'{"config": \nlayers/dense/vars/0',
        "no-layers": b"{}\nweights0",
        "weight-absent": b"\n/ layer_names a\na weight_names kernel:0",
    },
    "tensor_db": {
        "header-cut-short": b"SQLite format 3\0",
        "no-pages": b"SQLite format 3\0\2\0\1\1\0@  ".ljust(512, b"\0"),
    },
    "distcp": {
        "no-fields": b"\x80\2ctorch.distributed.checkpoint.metadata\nMetadata\n)\x81.",
        "name-twice": b"cm\nM\n)R(Vstate_dict_metadata\n(Vw\nNVw\nNdVstorage_data\n}db.",
    },
    "lone_pickle": {
        "values-past-the-end": b"\x80\4\x8e" + b"\xff" * 8 + b".",
        "length-cut-short": b"\x80\4B\1",
    },
    "log": {
        "own-base": b"1 - round=0 file=a file-hash=0 base=1 previous=none\n",
        "file-elsewhere": b"1 - round=0 file=../a file-hash=0 previous=none\n",
        "number-overflows": b"9" * 30 + b" - amends=1 previous=none\n",
        "prunes-nothing": b"1 - prunes=,,7, previous=none\n\0\n",
    },
    "key": {
        "no-id": b"fx-secret-x25519:",
        "unknown-kind": b"fx-secret-absent:" + b"0" * 16 + b":" + b"A" * 43,
        "wrong-id": b"fx-secret-xchacha20poly1305:" + b"0" * 16 + b":" + b"A" * 43,
        "odd-hex": b"a" * 63,
    },
    "roster": {
        "no-keys": b"\r\n\r\n",
        "key-cut-short": b"fx-public-x25519:" + b"0" * 16 + b":AAAA\n",
    },
    "mask_header": {
        "no-fields": b"fxmask\1\3",
        "too-many-sites": b"fxmask\1\xff".ljust(2200, b"\0"),
        "place-past-the-sites": b"fxmask\1\3".ljust(172, b"\0") + b"\3",
    },
    "masked_map": {
        "origin-cut-short": bytes(31),
        "levels-are-zero": bytes(36),
        "level-is-nan": bytes(32) + b"\xff\x7f" * 2,
        "basis-cut-short": bytes(32) + b"\x80\x3a" * 2 + bytes(9),
    },
}


def main(folder):
    for target, inputs in INPUTS.items():
        (folder / target).mkdir(parents=True, exist_ok=True)
        for name, content in inputs.items():
            (folder / target / f"bad-{name}").write_bytes(content)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
