"""What is refused because the result is probably wrong, and the --allow that gets past it."""

from pathlib import Path

import numpy as np
import pytest

from support import (
    as_base,
    assert_identical,
    fx,
    fx_json,
    gaussian,
    load,
    pack,
    refused,
    small_model,
    write_plan,
    write_safetensors,
)

PACK = ("model", "pack", "-i", "in.safetensors")


def needs_allow(risk, *command, output, saying):
    refused(*command, saying=[saying, f"--allow {risk}"])
    refused(*command, "--allow", "nan", saying=saying)
    assert not Path(output).exists()
    fx(*command, "--allow", risk)
    assert Path(output).exists()


def test_a_rate_that_ruins_the_model_is_refused():
    write_safetensors("in.safetensors", {"w": gaussian(20_000)})
    whole = (*PACK, "-o", "a.pbuf", "--pipeline", "quantize:bits=0.5")
    needs_allow("low-rate", *whole, output="a.pbuf", saying="under one bit")
    step = (*PACK, "-o", "b.pbuf", *as_base({"w": np.zeros(20_000, "f4")}), "--pipeline")
    needs_allow("low-rate", *step, "quantize:bits=1,unbiased", output="b.pbuf", saying="more noise")
    fx(*step, "quantize:bits=0.5", "--force")


@pytest.mark.parametrize("verb", [["save", "-i"], ["aggregate"]])
def test_a_file_of_a_custom_pipeline_is_not_taken_for_a_stock_one(verb):
    stock, own = pack(small_model(), "kc"), pack(small_model(), "zstd", to="own.pbuf")
    write_plan("{template: src.foo.Bar}")
    command = ("model", *verb, stock, "-o", "a.npz")
    needs_allow("custom-pipeline", *command, output="a.npz", saying="'src.foo.Bar'")
    fx("model", *verb, own, "-o", "b.npz")
    refused("model", "hash", stock, saying="--allow custom-pipeline")
    refused(
        "model", "pack", "-i", stock, "-o", "c.pbuf", "--pipeline", "zstd", saying="src.foo.Bar"
    )


@pytest.mark.parametrize("verb", [["save", "-i"], ["pack", "-i"], ["aggregate"]])
def test_a_state_file_that_ends_between_tensors_is_refused(verb):
    model = {"a": gaussian(10), "b": gaussian(10, seed=1)}
    whole, start = pack(model, "none").read_bytes(), pack({"a": model["a"]}, "none").read_bytes()
    write_plan("{template: openfl.pipelines.NoCompressionPipeline}")
    Path("save").mkdir(exist_ok=True)
    Path("save/init.pbuf").write_bytes(whole)
    Path("save/best.pbuf").write_bytes(whole[: len(start)])
    command = ("model", *verb, "best", "-o", "out.pbuf")
    needs_allow("cut-short", *command, output="out.pbuf", saying="ends before 'b'")
    assert_identical(load("out.pbuf"), {"a": model["a"]})


def test_an_init_file_that_openfl_would_never_save_is_refused():
    write_safetensors("in.safetensors", {"w": gaussian(10), "mask": np.ones(4, bool)})
    write_plan("{template: fx_pipelines.ZstdPipeline}")
    needs_allow("held-out", *PACK, output="save/init.pbuf", saying="'mask'")


@pytest.mark.parametrize("option", ["--like", "--into"])
def test_a_float32_reference_does_not_round_float64(option):
    model = {"w": 1e9 + np.arange(8) / 8}
    write_safetensors("in.safetensors", model)
    write_safetensors("ref.safetensors", {"w": np.zeros(8, "f4")})
    save = ("model", "save", "-i", "in.safetensors", option, "ref.safetensors", "-o")
    fx(*save, "kept.safetensors")
    assert_identical(load("kept.safetensors"), model)
    fx(*save, "rounded.safetensors", "--dtype", "float32")
    assert_identical(load("rounded.safetensors"), {"w": model["w"].astype("f4")})


def test_verify_fails_a_model_that_diverged_but_not_a_mask():
    refused("model", "verify", pack({"w": np.array([1, np.nan], "f4")}, "zstd"), saying="1 NaN")
    fx("model", "verify", "packed.pbuf", "--allow", "nan")
    fx("model", "verify", pack({"mask": np.array([0, -np.inf], "f4")}, "zstd"))


def test_the_pick_for_an_encrypted_model_encrypts():
    fx("key", "generate", "-o", "k")
    path = pack({"w": gaussian(5000)}, "encrypted", "--key-file", "k")
    tune = ("model", "tune", path, "--key-file", "k", "--min-snr", "5")
    assert "fx_pipelines.EncryptedPipeline" in fx(*tune).stdout
    fx("model", "pack", "-i", path, "-o", "a.pbuf", "--key-file", "k", "--pipeline",
       fx_json(*tune, "--json")["best"])  # fmt: skip
    assert fx_json("model", "inspect", "a.pbuf", "--json")["pipeline"]["encrypted"]
