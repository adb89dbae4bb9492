"""A folder is one model."""

import os
from pathlib import Path

import numpy as np
import pytest

from support import fx, read_safetensors, refused, write_safetensors


def values(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape or (4, 3)).astype("f4")


def put(path, tensors):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_safetensors(path, tensors)


def assert_holds(path, tensors):
    np.testing.assert_equal(dict(read_safetensors(path)), tensors)


def test_the_modules_of_a_folder_are_part_of_its_model():
    for site, seed in [("a", 1), ("b", 2)]:
        put(f"{site}/model.safetensors", {"w": values(0)})
        put(f"{site}/2_Dense/model.safetensors", {"w": values(seed)})
        Path(site, "modules.json").write_text("[]")
        Path(site, "2_Dense/config.json").write_text("{}")
    assert "2_Dense.w" in fx("model", "diff", "a", "b", status=1).stdout
    fx("model", "pack", "-i", "b", "-o", "b.pbuf", "--pipeline", "zstd")
    fx("model", "save", "-i", "b.pbuf", "--into", "a", "-o", "c")
    assert_holds("c/model.safetensors", {"w": values(0)})
    assert_holds("c/2_Dense/model.safetensors", {"w": values(2)})
    assert Path("c/2_Dense/config.json").exists()
    fx("model", "aggregate", "a", "b", "--into", "a", "-o", "mean")
    assert_holds("mean/2_Dense/model.safetensors", {"w": (values(1) + values(2)) / 2})
    assert "--into" in fx("model", "save", "-i", "b.pbuf", "-o", "b.pt").stdout


@pytest.mark.parametrize(
    ("files", "listed"),
    [
        (["model", "adapter_model"], ["f/model.safetensors", "f/adapter_model.safetensors"]),
        (["model", "head"], ["f/model.safetensors", "f/head.safetensors"]),
        (["adapter_model", "b/adapter_model"], ["f/adapter_model.safetensors", "f/b"]),
        (["checkpoint-1/model", "checkpoint-2/model"], ["f/checkpoint-1", "f/checkpoint-2"]),
        (["model", "vocab_head"], ["f/model.safetensors", "f/vocab_head.safetensors"]),
        (["unet/model.fp16"], ["f/unet/model.fp16.safetensors"]),
        (["snapshots/1f/model"], ["f/snapshots/1f"]),
        (["text_encoder/model", "vae/diffusion_pytorch_model"], ["f/text_encoder", "f/vae"]),
    ],
)
def test_other_models_are_listed(files, listed):
    for name in files:
        put(f"f/{name}.safetensors", {"w": values(0)})
    refused("model", "inspect", "f", saying=[f"model inspect '{path}'" for path in listed])
    for path in listed:
        fx("model", "inspect", path)


def test_a_trainers_last_model_stands_for_its_folder():
    put("run/model.safetensors", {"w": values(0)})
    put("run/checkpoint-1/model.safetensors", {"w": values(1)})
    for name in ["optimizer.pt", "training_args.bin", "rng_state.pth"]:
        Path("run", name).write_text("state")
    fx("model", "diff", "run", "run/model.safetensors")


@pytest.mark.parametrize("newer", [{"w": values(1)}, {"w": values(0), "head": values(1)}])
def test_two_formats_must_agree(newer):
    put("f/model.safetensors", {"w": values(0)})
    fx("model", "save", "-i", "f", "-o", "f/pytorch_model.bin")
    fx("model", "inspect", "f")
    put("newer.safetensors", newer)
    fx("model", "save", "-i", "newer.safetensors", "-o", "f/pytorch_model.bin", "--force")
    refused("model", "inspect", "f", saying=["two formats", "'f/pytorch_model.bin'"])


def test_a_template_keeps_its_constants_and_its_names():
    mask = {"h.0.attn.bias": np.ones((1, 1, 2, 2), "f4")}
    put("hub/model.safetensors", {"wte.weight": values(0), "LayerNorm.gamma": values(1, 3), **mask})
    embedding, norm = values(2), values(3, 3)
    names = {"base.wte.weight": embedding, "head.weight": embedding, "base.LayerNorm.weight": norm}
    put("trained.safetensors", names)
    for command in [["save", "-i"], ["aggregate", "trained.safetensors"]]:
        fx("model", *command, "trained.safetensors", "--into", "hub", "-o", command[0])
        wanted = {"wte.weight": embedding, "LayerNorm.gamma": norm, **mask}
        assert_holds(f"{command[0]}/model.safetensors", wanted)


def test_a_weight_is_not_taken_for_a_constant():
    put("hub/model.safetensors", {"w": values(0), "attn.bias": values(1, 3)})
    put("part.safetensors", {"w": values(2)})
    refused("model", "save", "-i", "part.safetensors", "--into", "hub", "-o", "o", saying="lacks")


def test_the_cache_is_never_written():
    snapshot = "models--a--b/snapshots/1f"
    put("models--a--b/blobs/9c", {"w": values(0)})
    os.makedirs(snapshot)
    os.symlink("../../blobs/9c", f"{snapshot}/model.safetensors")
    put("new.safetensors", {"w": values(1)})
    save = ["model", "save", "-i", "new.safetensors", "--force"]
    refused(*save, "--into", snapshot, "-o", snapshot, saying="cache")
    for name in ["model.safetensors", "pytorch_model.bin"]:
        refused(*save, "-o", f"{snapshot}/{name}", saying="cache")
    fx(*save, "--into", snapshot, "-o", "tuned")
    assert_holds("tuned/model.safetensors", {"w": values(1)})
    assert_holds("models--a--b/blobs/9c", {"w": values(0)})


def test_force_replaces_the_old_shards_and_index():
    put("in.safetensors", {name: values(0) for name in "abcd"})
    put("out/model-best.safetensors", {"w": values(0)})
    save = ["model", "save", "-i", "in.safetensors", "-o", "out/model.safetensors"]
    fx(*save, "--max-shard-size", 48)
    fx(*save, "--max-shard-size", 96, "--force")
    assert len(list(Path("out").glob("*-of-*"))) == 2
    refused(*save, saying="--force")
    fx(*save, "--force")
    assert sorted(os.listdir("out")) == ["model-best.safetensors", "model.safetensors"]


@pytest.mark.parametrize("options", [[], ["--max-shard-size", 48]])
def test_a_folder_that_is_its_own_template_keeps_no_old_copy(options):
    put("f/model.safetensors", {"a": values(0), "b": values(0)})
    put("new.safetensors", {"a": values(1), "b": values(1)})
    fx("model", "save", "-i", "f", "-o", "f/pytorch_model.bin", *options)
    fx("model", "save", "-i", "new.safetensors", "--into", "f", "-o", "f", "--force")
    assert os.listdir("f") == ["model.safetensors"]
    fx("model", "diff", "f", "new.safetensors")
