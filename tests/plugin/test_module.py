"""fx_pipelines, called as OpenFL calls it: every tensor passes through a real protobuf message."""

import copy
import os
import pickle
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fx_pipelines
from fx_pipelines import (
    ChainPipeline,
    EncryptedPipeline,
    InputError,
    QuantizePipeline,
    ZstdPipeline,
    _library,
)
from support import (
    CHUNK,
    ROOT,
    assert_identical,
    dtype_named,
    every_dtype,
    fx,
    gaussian,
    load,
    new_key,
    pack,
    proto,
    small_model,
    snr_db,
    write_safetensors,
)
from support.keys import key_if_needed

KEY = "keys/a,b+c.key"  # A SPEC could not hold this name.
LOSSLESS = {
    "zstd": lambda: ZstdPipeline(level=5),
    "encrypted": lambda: EncryptedPipeline(key_file=KEY),
    "zstd+encrypted": lambda: ChainPipeline(
        stages=[
            {"template": "fx_pipelines.ZstdPipeline"},
            {"template": "fx_pipelines.EncryptedPipeline", "settings": {"key_file": Path(KEY)}},
        ]
    ),
}


@pytest.fixture(autouse=True)
def key(own_folder):
    new_key(KEY)


def send(pipeline, tensors):
    model = proto.ModelProto()
    for name, array in tensors.items():
        proto.add_tensor(model, name, *pipeline.forward(data=array), round_number=3)
    return proto.ModelProto.FromString(model.SerializeToString())


def receive(pipeline, model):
    return {
        tensor.name: pipeline.backward(
            data=tensor.data_bytes,
            transformer_metadata=[
                {"int_to_float": m.int_to_float, "int_list": m.int_list, "bool_list": m.bool_list}
                for m in tensor.transformer_metadata
            ],
        )
        for tensor in model.tensors
    }


@pytest.mark.parametrize("name", LOSSLESS)
def test_lossless_round_trip_and_the_file_that_openfl_writes(name):
    tensors = {
        key: array for key, array in every_dtype().items() if "F8" not in key and key != "BF16"
    }
    tensors = {key: np.array(array.tolist(), array.dtype.str) for key, array in tensors.items()}
    tensors |= {"metric": np.array(0.87), "empty": gaussian(0, 4), "long": gaussian(2 * CHUNK + 1)}
    sender, receiver = LOSSLESS[name](), LOSSLESS[name]()
    model = send(sender, tensors)
    assert not sender.is_lossy()
    assert_identical(receive(receiver, model), tensors)
    proto.write("best.pbuf", model)
    assert_identical(load("best.pbuf", "--key-file", KEY), tensors)


def test_quantize_keeps_metrics_exact():
    pipeline, tensors = QuantizePipeline(bits=4, seed=None), {"w": gaussian(CHUNK), "acc": 0.87}
    model = send(pipeline, tensors)
    got = receive(pipeline, model)
    assert pipeline.is_lossy() and model.ByteSize() < 1.01 * CHUNK / 2
    assert snr_db(tensors["w"], got["w"]) > 22
    assert got["acc"].shape == () and got["acc"] == 0.87


def test_any_memory_layout_goes_in_and_a_writable_array_comes_out():
    matrix = gaussian(30, 20)
    unaligned = np.frombuffer(b"x" + matrix.tobytes(), "f4", offset=1)
    for given in (matrix.T, matrix[::2, 3:], matrix.astype(">f4"), unaligned):
        got = receive(ZstdPipeline(), send(ZstdPipeline(), {"w": given}))["w"]
        assert np.array_equal(got, given) and got.flags.writeable


def test_narrow_stores_float64_as_openfl_does():
    pipeline, tensors = ZstdPipeline(narrow=True), {"w": np.linspace(0, 1, 77), "n": np.arange(5)}
    assert_identical(
        receive(pipeline, send(pipeline, tensors)), {**tensors, "w": tensors["w"].astype("f4")}
    )


@pytest.mark.parametrize("name", LOSSLESS)
def test_an_init_file_that_fx_packed_starts_a_run(name):
    model = proto.read(pack(small_model(), name, *key_if_needed(name, KEY), "--round", 2))
    assert_identical(receive(LOSSLESS[name](), model), small_model())


def test_openfls_layouts_start_a_run_unless_it_is_encrypted():
    for spec in ("none", "kc", "zstd"):
        path = pack(small_model(), spec)
        assert_identical(receive(QuantizePipeline(), proto.read(path)), load(path))
        with pytest.raises(InputError, match="not encrypted"):
            receive(LOSSLESS["encrypted"](), proto.read(path))


def test_errors_have_the_message_that_fx_prints():
    with pytest.raises(ValueError) as caught:
        QuantizePipeline(bitz=4)
    printed = fx("model", "pack", "-i", "x", "--pipeline", "quantize:bitz=4", status=2).stderr
    assert str(caught.value) in printed and caught.value.hint == "did you mean 'bits'?"


@pytest.mark.parametrize(
    ("action", "saying"),
    [
        (lambda: EncryptedPipeline(), "has no key"),
        (lambda: EncryptedPipeline(key_file="absent.key"), "absent.key"),
        (lambda: ChainPipeline(stages=[]), "no stages"),
        (lambda: ChainPipeline(stages=["zstd"]), "needs a 'template'"),
        (lambda: ChainPipeline([{"template": "encrypted"}, {"template": "zstd"}]), "come after"),
        (lambda: ZstdPipeline().forward(np.array(["text"])), "no dtype"),
        (lambda: ZstdPipeline().backward(b"abc", [{"int_list": [1]}]), "bytes"),
        (lambda: ZstdPipeline().backward(b"", []), "no metadata"),
        (lambda: ZstdPipeline().backward(b"", [{"int_list": [2**32]}]), "not an int32"),
        (lambda: fx_pipelines.load("absent.pbuf"), "absent.pbuf"),
    ],
)
def test_refusals(action, saying):
    with pytest.raises(InputError, match=saying):
        action()


def test_wrong_key_and_damage():
    data, metadata = LOSSLESS["encrypted"]().forward(gaussian(99))
    with pytest.raises(InputError, match="wrong key"):
        EncryptedPipeline(key_file=new_key()).backward(data, metadata)
    with pytest.raises(InputError, match="damaged"):
        LOSSLESS["encrypted"]().backward(data[:300] + b"\0\1" + data[302:], metadata)


def test_warnings():
    os.chmod(KEY, 0o644)
    with pytest.warns(UserWarning, match="other users can read"):
        EncryptedPipeline(key_file=KEY)
    with pytest.raises(fx_pipelines.InputError, match="no name"):
        QuantizePipeline(exclude=["*.bias"]).forward(np.zeros(3))


def test_threads_and_copies():
    pipeline = LOSSLESS["zstd+encrypted"]()
    receivers = [pipeline, copy.deepcopy(pipeline), pickle.loads(pickle.dumps(pipeline))]

    def round_trip(seed):
        got = receive(receivers[seed % 3], send(pipeline, small_model(seed)))
        assert_identical(got, small_model(seed))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(round_trip, range(64)))


def test_load():
    got = fx_pipelines.load(pack(small_model(), "encrypted", "--key-file", KEY), key_file=KEY)
    assert_identical(got, small_model())
    assert list(got) == list(small_model())
    halves = np.array([0x3FC0, 0xC000], "u2").view(dtype_named("BF16"))
    path = write_safetensors("b.safetensors", {"w": halves})
    assert_identical(fx_pipelines.load(path), {"w": np.float32([1.5, -2])})


@pytest.mark.parametrize("name", ["m.h5", "m.npz", "m.pbuf"])
def test_threads_load_at_once(name):
    tensors = {"layer/kernel": gaussian(90, 9)}
    fx("model", "save", "-i", write_safetensors("m.safetensors", tensors), "-o", name)
    with ThreadPoolExecutor(4) as pool:
        for got in pool.map(fx_pipelines.load, [name] * 16):
            assert_identical(got, tensors)


def test_the_library_is_found_beside_the_module_or_asked_for():
    shutil.copytree(ROOT / "pipelines/python/fx_pipelines", "fx_pipelines")

    def attempt(library):
        command = [sys.executable, "-c", "import fx_pipelines"]
        env = {**os.environ, "FX_LIBRARY": library}
        return subprocess.run(command, env=env, capture_output=True, text=True)

    assert "set FX_LIBRARY" in attempt("/absent/libfx.so").stderr
    shutil.copy(os.environ["FX_LIBRARY"], "fx_pipelines")
    assert attempt("").returncode == 0


def test_versions_agree():
    assert f"libfx.so.{fx_pipelines.__version__.partition('.')[0]}" == _library.SONAME
    assert fx("--version").stdout == f"fx {fx_pipelines.__version__}\n"


def test_the_library_exports_its_header_and_neither_prints_nor_exits():
    def symbols(option):
        listing = subprocess.check_output(["nm", "-D", option, os.environ["FX_LIBRARY"]], text=True)
        return {line.split()[-1].partition("@")[0] for line in listing.splitlines()}

    declared = re.findall(r"^FX_API .*?(fx_\w+)\(", (ROOT / "pipelines/api/fx.h").read_text(), re.M)
    assert symbols("--defined-only") == set(declared)
    assert not symbols("--undefined-only") & {"exit", "stdout", "stderr", "printf", "puts"}


def test_arrays_pass_while_torch_is_half_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", type(sys)("torch"))
    pipeline, values = fx_pipelines.ZstdPipeline(), np.arange(5, dtype="f4")
    assert np.array_equal(pipeline.backward(*pipeline.forward(values)), values)
