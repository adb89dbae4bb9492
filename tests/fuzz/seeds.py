"""Usage: seeds.py FOLDER. Makes a folder of first inputs for each target, from the fixtures."""

import io
import json
import os
import pickle
import shutil
import struct
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
from data.fuzz import generate

from support import (
    CHUNK,
    DATA,
    every_dtype,
    fx,
    gaussian,
    history,
    pack,
    proto,
    tensor_db,
    write_safetensors,
)
from support.decoder import DTYPE_CODES, Compact, Envelope
from support.decoder.low_rank import PREDICTED
from support.decoder.version2 import BOUND, STATES_RESULT

KEYS = [
    "--key-file",
    DATA / "v1/shared.key",
    "--key-file",
    DATA / "v1/private.key",
    "--no-warnings",
]
MODELLED_FORM, TRELLIS_FORM = 3, 5
VALUES = [
    gaussian(40),
    gaussian(4200),
    gaussian(300).astype("f2"),
    gaussian(300).astype("f8"),
    np.where(np.arange(900) % 9, np.float32(-0.0), gaussian(900)),
    np.float32([np.nan, np.inf, 1e30, *gaussian(200)]),
    np.arange(200),
]


def keys_for(spec):
    return KEYS if "encrypted" in spec else ["--no-warnings"]


def exported(tensors, name):
    write_safetensors("source.safetensors", tensors)
    fx("model", "save", "-i", "source.safetensors", "-o", name, "--force")
    return Path(name).read_bytes()


def member(archive, ending):
    with zipfile.ZipFile(io.BytesIO(archive)) as opened:
        return opened.read(next(name for name in opened.namelist() if name.endswith(ending)))


def envelopes(spec):
    for values in VALUES:
        yield values, Envelope(proto.read(pack({"w": values}, spec, *keys_for(spec))).tensors[0])


def chunks(spec, kind=0):
    for values, envelope in envelopes(spec):
        start = struct.pack("<BBH", kind, DTYPE_CODES.index(values.dtype.str[1:]), values.size)
        yield from (start + envelope.chunks[0], start + values.tobytes())


def modelled_chunks():
    """For each kind in version 2 of quantize: chunks with contexts and escapes, and their values."""
    values = gaussian(64, 64) * np.float32(2) ** (np.arange(64) % 5 + np.arange(64)[:, None] % 4)
    values = values.astype("f4")
    values[::9, 3], values[5, 5] = 1e4, -np.inf
    for kind, settings in enumerate(
        ["bits=3,trellis", "bits=0.05", "bits=2,unbiased", "max_error=0.01"], 4
    ):
        start = struct.pack("<BBH", kind, DTYPE_CODES.index("f4"), values.size)
        packed = proto.read(pack({"w": values}, "quantize:" + settings))
        chunk = Envelope(packed.tensors[0]).chunks[0]
        assert chunk[0] == (TRELLIS_FORM if "trellis" in settings else MODELLED_FORM), settings
        yield from (start + chunk, start + values.tobytes())
        for other in VALUES:
            start = struct.pack("<BBH", kind, DTYPE_CODES.index(other.dtype.str[1:]), other.size)
            yield start + other.tobytes()


def lifted_chunks():
    """Small rows, small columns and a row of zeros."""
    values = gaussian(64, 64)
    values[::9] /= 1000
    values[:, ::7] /= 300
    values[5] = 0
    start = struct.pack("<BBH", 1, DTYPE_CODES.index("f4"), values.size)
    for settings in ("bits=12,unbiased", "bits=6,trellis"):
        chunk = Envelope(proto.read(pack({"w": values}, "quantize:" + settings)).tensors[0]).chunks[
            0
        ]
        assert chunk[0] == 7, settings
        yield from (start + chunk, start + values.tobytes())


def split_trellis_chunks():
    """Only a long chunk has two tables for each context."""
    values = (gaussian(128, 129) * 2.0 ** (np.arange(128)[:, None] % 4)).astype("f4")
    values[::9, 3] = -np.inf
    packed = proto.read(pack({"w": values}, "quantize:bits=0.7,trellis"))
    start = struct.pack("<BBH", 8, DTYPE_CODES.index("f4"), values.size)
    yield from (start + Envelope(packed.tensors[0]).chunks[0], start + values[::4].tobytes())


def float_steps():
    """Only a long chunk has form 7. The second seed is values that are close to their base."""
    before = gaussian(8192).astype("f2")
    after = before + (gaussian(8192, seed=1) / 50).astype("f2")
    base = pack({"w": before}, "zstd", to="base.pbuf")
    (part,) = Compact(proto.read(pack({"w": after}, "zstd", "--base", base)).tensors).parts
    assert part.chunks[0][0] == 7
    start = struct.pack("<BBH", 1, DTYPE_CODES.index("f2"), after.size)
    yield from (start + part.chunks[0], start + np.sort(after).tobytes())


def exact_differences():
    """Chunks of each form for 64 float32 values, and values that are close to their neighbours."""
    start = struct.pack("<BBH", 1, DTYPE_CODES.index("f4"), 64)
    yield start + bytes([4, 0, 0, 0b10]) + struct.pack("<II", 1 << 15, 1 << 15)
    yield start + bytes([5, 0, 4, 1]) + bytes(range(16))
    yield start + bytes([6, 16, 0]) + bytes(range(256))
    yield from float_steps()
    for values in VALUES:
        start = struct.pack("<BBH", 1, DTYPE_CODES.index(values.dtype.str[1:]), values.size)
        yield start + np.sort(values).tobytes()


def differences():
    models = [{"w": values} for values in VALUES]
    models += [every_dtype(3), {"w": gaussian(40, 50), "same": np.zeros(5), "empty": gaussian(0)}]
    models += [{"w": (np.arange(3 * CHUNK) == 2 * CHUNK).astype("u1"), "new": gaussian(2)}]
    for model in models:
        before = {name: values.copy() for name, values in model.items() if name != "new"}
        before.get("w", np.zeros(0)).view("u1").ravel()[::4] //= 2
        base = pack(before, "zstd", "--round", 3, to="base.pbuf")
        for spec in ("zstd", "quantize:bits=2,min_size=0", "quantize:unbiased+zstd+encrypted"):
            yield pack(model, spec, "--base", base, *keys_for(spec)).read_bytes()


def with_factors():
    """The last has two chunks, so that one finds its factors in the other."""
    for rows, columns, rank, dtype in [(9, 200, 1, "f8"), (60, 50, 3, "f4"), (400, 400, 2, "f2")]:
        before = gaussian(rows, columns).astype(dtype)
        before[0, ::9] = 0
        change = gaussian(rows, rank, seed=1) @ gaussian(rank, columns, seed=2) * (before != 0)
        base = pack({"w": before}, "zstd", to="base.pbuf")
        spec = f"quantize:bits={max(6000 / before.size, 0.05)}"
        packed = pack({"w": (before + change).astype(dtype)}, spec, "--base", base)
        assert Compact(proto.read(packed).tensors).parts[0].chunks[0][0] == PREDICTED
        yield packed.read_bytes()


def with_digests():
    """Plain, so that a change to the note gets past the key."""
    base = pack({"w": gaussian(40, seed=1)}, "zstd", to="base.pbuf")
    content = pack({"w": gaussian(40)}, "zstd", "--base", base).read_bytes()
    for digests in (BOUND, STATES_RESULT, BOUND | STATES_RESULT):
        file = Compact(proto.ModelProto.FromString(content).tensors)
        file.digests, file.note = digests, file.note + bytes(range(48))
        yield file.serialize().SerializeToString()


def with_metadata():
    base = pack({"w": gaussian(40, seed=1)}, "zstd", to="base.pbuf")
    source = write_safetensors("noted.safetensors", {"w": gaussian(40)}, {"é": "\t", "a": ""})
    for spec in ("zstd", "zstd+encrypted"):
        for options in ([], ["--base", base]):
            packing = ["--pipeline", spec, "--force", *options, *keys_for(spec)]
            fx("model", "pack", "-i", source, "-o", "noted.pbuf", *packing)
            yield Path("noted.pbuf").read_bytes()


def kept_states():
    """For the model in kept_state.c: after a step that starts from it, and after one that ends there."""
    zeros = write_safetensors("zeros.safetensors", {"w": np.zeros(40, "f4")})
    near = write_safetensors("near.safetensors", {"w": np.full(40, 0.01, "f4")})
    far = write_safetensors("far.safetensors", {"w": np.full(40, -9.5, "f4")})
    for name, base in (("repeated", zeros), ("continued", near)):
        step = ["--base", base, "--optimizer", "adam", "--state", name]
        fx("model", "aggregate", far, *step, "-o", f"{name}.npz")
        yield Path(name).read_bytes()
    pack({"w": gaussian(40)}, "quantize:bits=2,min_size=0", "--residual", "residual")
    yield Path("residual").read_bytes()
    for name in ("residual", "adam", "library-sender", "library-adam"):
        yield (DATA / "states-2" / name).read_bytes()


def shard_indexes():
    """The shards are files in tests/data."""
    old, new = "v2/old.safetensors", "v2/new.safetensors"
    for shards in ({"w": old, "b": old, "steps": old}, {"w": old, "b": new}, {"w": "v2/residual"}):
        yield json.dumps({"metadata": {"total_size": 0}, "weight_map": shards}).encode()


def keras_archives():
    """A file in the layout of Keras 3, and then legacy ones with a nested model."""

    def layer(kind, name, *layers):
        return {"class_name": kind, "config": {"name": name, "layers": layers}}

    inner = [layer("Dense", "a"), layer("BatchNormalization", "n"), layer("Dense", "b")]
    config = json.dumps(layer("Functional", "net", layer("Sequential", "inner", *inner)))
    links = ["vars/0", "optimizer/vars/0", "layers/sequential/vars name inner", "stray0"]
    for name in ("dense", "batch_normalization", "dense_1"):
        links += [f"layers/sequential/layers/{name}/vars/{i}" for i in range(2)]
    yield "\n".join([config, *links]).encode()

    nested = ["n/gamma:0", "b/kernel:0", "a/kernel:0", "n/moving_mean:0"]
    attention = ["m/query/bias:0", "m/key/bias:0"]
    layers = {"inner": nested, "m": attention, "top_level_model_weights": ["scale:0"]}
    for root, extra in (("", "/ keras_version 2.13"), ("model_weights", "/ model_config")):
        links = [f"{root}/ layer_names0 inner", f"{root}/ layer_names1 m", extra]
        links += [f"{root}/ keras_version 3.0", f"{root}/m/unlisted0"]
        for name, weights in layers.items():
            links += [f"{root}/{name} weight_names {' '.join(weights)}"]
            links += [f"{root}/{name}/{weight}" for weight in weights]
        yield "\n".join([config, *links]).encode()


def small_database():
    path = tensor_db.write(range(2), lambda seed: {"w": gaussian(150), "b": gaussian(2, seed=seed)})
    with closing(tensor_db.connect()) as db:
        db.executescript("PRAGMA page_size = 512; VACUUM")
    return path.read_bytes()


def flower_rounds(arrays):
    yield generate.parameters(generate.npy())
    for protocol in (0, 2, 3, 5):
        yield pickle.dumps(np.array([*arrays, None], dtype=object)[:-1], protocol)


def before_zip(checkpoint):
    """The two storages of a checkpoint, as PyTorch kept them before 1.6."""
    opening = [0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}]
    parts = [pickle.dumps(value, 2) for value in opening]
    parts += [member(checkpoint, "data.pkl"), pickle.dumps(["0", "1"], 2)]
    for key, width in (("0", 4), ("1", 8)):
        storage = member(checkpoint, "data/" + key)
        parts += [struct.pack("<Q", len(storage) // width), storage]
    return b"".join(parts)


def modules(checkpoint):
    """Around a state dict: a module, a scripted one, and notes on modules."""
    state = member(checkpoint, "data.pkl")[2:-1]
    empty = b"cnet\nNet\n)\x81}(V_parameters\n}V_modules\n"
    leaf = empty + b"}V_buffers\n" + state + b"V_non_persistent_buffers_set\n](Va.steps\neub"
    yield empty + b"}(Va\n" + leaf + b"q\0Vb\nh\0Vc\nNuub."
    source = b'class M(Module):\n  __parameters__ = ["a.weight", ]\n  __buffers__ = ["a.steps", ]\n'
    scripted = b"c__torch__\nM\n)\x81" + state
    yield scripted + b"Vchild\n" + scripted + b"bsb.\0" + source
    extra = pickle.dumps({"t": [0.5, None, (True, "a")]}, 2)[2:-1]
    yield state + b"Va._extra_state\n" + extra + b"s}V_metadata\n}Va\n}Vversion\nK\2sssb."


def seeds():
    pair = {"a.weight": gaussian(4, 6), "a.steps": np.arange(6)}
    torch, npz = exported(pair, "x.pt"), exported(pair, "x.npz")
    fixtures = [path.read_bytes() for path in DATA.rglob("*.pbuf")]
    yield "proto", [torch, npz, b'{"learner": {"gradient_booster": {}}, "version": [2, 1, 0]}']
    yield "proto", (content for content in fixtures if len(content) < 1 << 15)
    for spec in ("none", "kc", "stc", "skc", "eden:dim_threshold=8", "random-shift", "zstd"):
        yield "proto", [pack({**pair, "a.steps": np.arange(6, dtype="f4")}, spec).read_bytes()]
    for spec in ("zstd", "quantize:min_size=0", "encrypted", "quantize:bits=3+zstd+encrypted"):
        yield (
            "envelope",
            (
                struct.pack("<HH", v.size, len(e.head)) + e.head + e.chunks[0]
                for v, e in envelopes(spec)
            ),
        )
    yield "compact", differences()
    yield "compact", with_factors()
    yield "compact", with_digests()
    yield "compact", with_metadata()
    yield "compact", kept_states()
    yield "zstd", chunks("zstd")
    yield "exact", exact_differences()
    for kind, settings in enumerate(["bits=1", "bits=12,unbiased", "max_error=0.01"]):
        yield "quantize", chunks("quantize:min_size=0," + settings, kind)
    yield "quantize", modelled_chunks()
    yield "quantize", lifted_chunks()
    yield "quantize", split_trellis_chunks()
    for tensors in (pair, every_dtype(3)):
        content = exported(tensors, "x.safetensors")
        yield "safetensors", [content, content[8:]]
    yield "safetensors", shard_indexes()
    for array in (gaussian(2, 3), gaussian(2, 3, 4).T, np.arange(3, dtype=">i2"), np.array(True)):
        np.save("x.npy", array)
        yield from ((target, [Path("x.npy").read_bytes()]) for target in ("npy", "lone_npy"))
    np.save("x.npy", pair)
    yield "lone_npy", [Path("x.npy").read_bytes()]
    yield "flower", flower_rounds([*pair.values(), gaussian(2, 3).T, np.float32(1)])
    yield "old_torch", [generate.old_torch(), before_zip(torch)]
    yield "old_torch", [pickle.dumps(pair, 2), pickle.dumps(list(pair.values()), 5)]
    yield "pickle", modules(torch)
    yield (
        "pickle",
        [member(torch, "data.pkl"), member(exported(every_dtype(3), "x.pt"), "data.pkl")],
    )
    for name in ("none", "zstd", "quantize", "encrypted", "chain", "kc", "stc", "skc", "eden"):
        fx("workspace", "create", "--prefix", name, "--template", name)
        yield "plan", [Path(name, "plan/plan.yaml").read_bytes()]
    yield "plan", [(DATA / "workspace/plan/plan.yaml").read_bytes()]
    yield (
        "plan",
        [b"a: &x {b: [0x1f, 1:30, .inf, 2001-01-01, !!str 1]}\nc: {<<: *x, ? 'd' : \"\\u00e9\"}"],
    )
    yield (
        "legend",
        [b'{"id2label": {"0": "a\\u0000"}, "label2id": {"a": 0}, "b": [NaN, -Infinity]}'],
    )
    yield (
        "legend",
        [b'{"model": {"vocab": [["a", 1]]}, "added_tokens": [{"id": 1, "content": "b"}]}'],
    )
    patterns = rb'"use_rslora": true, "rank_pattern": {"\\d\\.(?:q|k)": 2}'
    yield "adapter_config", [b'{"peft_type": "LORA", "r": 4, %s}' % patterns]
    yield "requirements", [b"# a\nOpenFL[b] ~= 1.7.1 ; c\nopenfl==1.9.* \\\n"]
    yield (
        "spec",
        [b"quantize:max_error=1e+3,unbiased,exclude=*.b+zstd:level=9+encrypted:key_file=k"],
    )
    yield (
        "spec",
        [b"openfl.pipelines.KCPipeline:n_clusters=3", b"eden:n_bits=2,device=cpu", b"none+skc"],
    )
    yield (
        "keras",
        [
            b'{"config": {"a": NaN, "layers": [{"class_name": "Dense", "config": {"name": "d"}}]}}'
            b"\nlayers/dense/vars/0\nlayers/dense/vars/1\nlayers/gru/cell/vars c"
            b"\nlayers/gru/cell/vars/0\nblock/key_dense/vars/0\noptimizer/vars/0\nvars/0"
        ],
    )
    yield "keras_archive", keras_archives()
    yield "distcp", [(DATA / "distcp/good/.metadata").read_bytes()]
    yield "tensor_db", [small_database()]
    values = np.float32(1), gaussian(3), gaussian(10, 9).T
    yield "lone_pickle", [pickle.dumps(each, protocol) for each in values for protocol in (4, 5)]
    fx("key", "generate", "-o", "signing", "--sign")
    fx("model", "sign", pack({"w": gaussian(4)}, "zstd"), "--sign-key", "signing")
    signing = ("signing", "signing.pub", "packed.pbuf.minisig")
    for site in "abc":
        fx("key", "generate", "--pair", "-o", f"site-{site}")
    roster = "".join(Path(f"site-{site}.pub").read_text() for site in "abc")
    yield "roster", [roster.encode(), f"# sites\r\n{roster}".encode("utf-16")]
    yield "mask_header", [b"fxmask\1\3" + struct.pack("<id", 1, 8) + bytes(4 * 32 + 3 * 8) + b"\2"]
    yield "key", [Path(name).read_bytes() for name in signing]
    yield (
        "key",
        [path.read_bytes() for path in DATA.glob("v1/*.key*")] + [b"ab" * 32, b"A" * 43 + b"="],
    )
    for number in range(3):
        history.add(number, "--metric", "loss=0.5")
    lines = [line.split(" hash=")[0] for line in history.LOG.read_text().splitlines()]
    lines += ["4 - amends=2 metric.a=1 previous=0", "5 - prunes=1,3 previous=0"]
    yield "log", [history.LOG.read_bytes(), "\n".join(lines).encode()]
    start = bytes(32) + b"\x80\x3a" * 2  # An origin and two levels. Then a basis of rank 2.
    yield "masked_map", [start, start + bytes(range(200, 216))]


def main(folder):
    shutil.rmtree(Path(folder, "work"), ignore_errors=True)
    Path(folder, "work").mkdir(parents=True)
    os.chdir(Path(folder, "work"))
    for batch, (target, contents) in enumerate(seeds()):
        Path("..", target).mkdir(exist_ok=True)
        for number, content in enumerate(contents):
            Path("..", target, f"seed-{batch}-{number}").write_bytes(content)


if __name__ == "__main__":
    main(sys.argv[1])
