"""No cast or reordering that nobody asked for changes a value."""

import json
from pathlib import Path

import numpy as np
import pytest

from support import (
    assert_identical,
    fx,
    gaussian,
    load,
    read_safetensors,
    refused,
    write_safetensors,
)

PACK = ("model", "pack", "-i", "m.safetensors", "-o", "m.pbuf", "--force")
SAVE = ("model", "save", "-i", "m.safetensors")
WIDE = {"ids": np.int64([2**24 + 1, 2**40 + 1]), "t": np.float64([1e9 + 0.25, 1e9 + 0.5])}


@pytest.mark.parametrize("name", WIDE)
def test_a_float32_layout_refuses_what_it_cannot_hold(name):
    write_safetensors("m.safetensors", {name: WIDE[name]})
    refused(*PACK, saying=[f"'{name}'", "--pipeline zstd"])
    refused(*PACK, "--pipeline", "none", saying=f"'{name}'")


def test_a_cast_that_changes_nothing_is_silent():
    tensors = {"position_ids": np.arange(512), "half": np.float64([0.5])}
    write_safetensors("m.safetensors", tensors)
    assert fx(*PACK).stderr == ""
    assert_identical(load("m.pbuf"), {name: a.astype("f4") for name, a in tensors.items()})


def test_only_the_command_line_narrows_a_file():
    write_safetensors("m.safetensors", WIDE)
    fx("workspace", "create", "--prefix", "ws")
    fx(*PACK, "-p", "ws")
    assert_identical(load("m.pbuf"), WIDE)
    for asking in (["--pipeline", "zstd:narrow=true"], ["-p", "ws", "--dtype", "float32"]):
        fx(*PACK, *asking)
        assert_identical(load("m.pbuf"), {**WIDE, "t": WIDE["t"].astype("f4")})


def test_dtype_makes_nothing_infinite():
    write_safetensors("m.safetensors", {"w": np.float32([65520])})
    refused(*SAVE, "-o", "o.npz", "--dtype", "float16", saying="infinite")


def half_and_trained():
    """The second has what a float32 layout makes of the first, after a small step."""
    half = {"w": gaussian(8, 8).astype("f2"), "v": gaussian(8).astype("f2"), "ids": np.arange(4099)}
    trained = {name: a.astype("f4") for name, a in half.items()}
    trained["v"] += np.float32(1e-5)
    write_safetensors("half.safetensors", half)
    write_safetensors("m.safetensors", trained)
    return half, {**trained, "ids": half["ids"]}


@pytest.mark.parametrize("command", [SAVE, ("model", "aggregate", "m.safetensors")])
@pytest.mark.parametrize("shards", [[], ["--max-shard-size", "100"]])
def test_a_half_folder_is_widened_with_its_config(command, shards):
    half, trained = half_and_trained()
    Path("hub").mkdir()
    fx("model", "save", "-i", "half.safetensors", "-o", "hub/model.safetensors", *shards)
    config = '{"torch_dtype": "%s", "limit": Infinity, "text": {"dtype" : "%s"}}'
    Path("hub/config.json").write_text(config % ("float16", "float16"))

    fx(*command, "--into", "hub", "-o", "wide")
    assert_identical(load("wide"), trained)
    assert Path("wide/config.json").read_text() == config % ("float32", "float32")
    if shards:
        index = json.loads(Path("wide/model.safetensors.index.json").read_text())
        assert index["metadata"]["total_size"] == sum(a.nbytes for a in trained.values())

    fx(*command, "--into", "wide", "-o", "narrow", "--dtype", "float16")
    assert_identical(load("narrow"), {**half, "v": trained["v"].astype("f2")})
    assert Path("narrow/config.json").read_text() == config % ("float16", "float16")


def test_like_narrows_only_what_loses_nothing():
    half, trained = half_and_trained()
    assert_identical(load("m.safetensors", "--like", "half.safetensors"), trained)
    write_safetensors("m.safetensors", {name: a.astype("f4") for name, a in half.items()})
    assert_identical(load("m.safetensors", "--like", "half.safetensors"), half)


def test_a_half_checkpoint_cannot_be_widened():
    half, trained = half_and_trained()
    fx("model", "save", "-i", "half.safetensors", "-o", "half.pt")
    into = (*SAVE, "--into", "half.pt", "-o", "o.pt")
    refused(*into, saying=["'v'", "--dtype float16"])
    refused(*into, "--dtype", "float32", saying="another dtype", status=2)
    fx(*into, "--dtype", "float16")
    assert_identical(load("o.pt"), {**half, "v": trained["v"].astype("f2")})


def test_weights_do_not_become_a_templates_integers():
    write_safetensors("m.safetensors", {"w": gaussian(8)})
    write_safetensors("int.safetensors", {"w": np.zeros(8, "i1")})
    refused(*SAVE, "--into", "int.safetensors", "-o", "o.safetensors", saying="int8 would change")


def layers(width):
    tensors = {f"layers.{i}.weight": gaussian(width(i), 4, seed=i) for i in range(12)}
    write_safetensors("m.safetensors", dict(sorted(tensors.items())))
    np.savez("arrays.npz", *tensors.values())
    return tensors


@pytest.mark.parametrize("sorted_file", ["m.safetensors", "m.pbuf", "m.pt"])
def test_a_sorted_file_gives_arrays_no_order(sorted_file):
    layers(lambda _: 4)
    fx(*PACK)
    fx(*SAVE, "-o", "m.pt")
    saying = ["sorted by name", "--like"]
    refused("model", "save", "-i", sorted_file, "--positional", "-o", "o.npz", saying=saying)
    refused("model", "save", "-i", sorted_file, "--into", "arrays.npz", "-o", "o", saying=saying)
    for option in ["--like"] if sorted_file == "m.pbuf" else ["--like", "--into"]:
        refused("model", "save", "-i", "arrays.npz", option, sorted_file, "-o", "o", saying=saying)


def test_a_file_in_the_models_order_places_arrays():
    tensors = layers(lambda _: 4)
    np.savez("named.npz", **tensors)
    fx(*SAVE, "--like", "named.npz", "-o", "ordered.safetensors")
    assert_identical(load("arrays.npz", "--like", "ordered.safetensors"), tensors)
    fx(*SAVE, "--like", "named.npz", "--positional", "-o", "o.npz")
    assert_identical(dict(np.load("o.npz")), dict(np.load("arrays.npz")))


def test_shapes_that_all_differ_place_arrays():
    tensors = layers(lambda i: i + 1)
    fx("model", "save", "-i", "arrays.npz", "--into", "m.safetensors", "-o", "o.safetensors")
    assert_identical(read_safetensors("o.safetensors"), dict(sorted(tensors.items())))
    fx(*SAVE, "--into", "arrays.npz", "-o", "o.npz")
    assert_identical(dict(np.load("o.npz")), dict(np.load("arrays.npz")))


def test_numbered_arrays_keep_their_numbers():
    arrays = {f"arr_{i}": gaussian(4, seed=i) for i in range(12)}
    write_safetensors("m.safetensors", dict(sorted(arrays.items())))
    assert_identical(load("m.safetensors", "--positional"), arrays)


@pytest.mark.parametrize(
    "names", [["a/kernel", "b/kernel"], ["b/bias", "b/kernel", "a/bias", "a/kernel"]]
)
def test_keras_weights_in_alphabetical_order_are_refused(names):
    write_safetensors("m.safetensors", {name: np.ones(2, "f4") for name in names})
    refused(*SAVE, "-o", "m.h5", saying=["alphabetical", "--into", "--like"])
