"""fx's .h5 in the real Keras 3, and Keras's and h5py's in fx."""

import os

import h5py
import numpy as np
import pytest

from support import assert_identical, fx, gaussian, load, proto, refused, write_safetensors

os.environ["KERAS_BACKEND"] = "torch"
import keras  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def network():
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            layers.Conv2D(3, 3, name="zeta"),
            layers.BatchNormalization(name="norm"),
            layers.Flatten(),
            layers.Dense(2, name="alpha"),
        ]
    )


def openfl_names(model, suffix=""):
    weights = [(layer, weight) for layer in model.layers for weight in layer.weights]
    return {
        f"{layer.name}/{weight.name}{suffix}": gaussian(*weight.shape, seed=i)
        for i, (layer, weight) in enumerate(weights)
    }


@pytest.mark.parametrize("suffix", ["", ":0"])
def test_keras_loads_a_federations_model(suffix):
    model = network()
    tensors = openfl_names(model, suffix)
    result = fx("model", "save", "-i", proto.write("in.pbuf", proto.plain_model(tensors)))
    exec(result.stdout.splitlines()[-1].strip(), {"model": model})
    assert_identical(dict(zip(tensors, model.get_weights())), tensors)


def test_weights_that_were_sorted_by_name_find_their_places():
    model = network()
    tensors = openfl_names(model)
    layers = [layer.name for layer in model.layers]
    shuffled = sorted(tensors, key=lambda name: (layers.index(name.split("/")[0]), name))
    result = fx(
        "model",
        "save",
        "-i",
        write_safetensors("in.safetensors", {name: tensors[name] for name in shuffled}),
        "-o",
        "out.h5",
    )
    assert "reordered" in result.stderr
    model.load_weights("out.h5")
    assert_identical(dict(zip(tensors, model.get_weights())), tensors)


class BetaFirst(keras.layers.Layer):
    def build(self, shape):
        self.beta = self.add_weight(name="beta", shape=shape[-1:])
        self.gamma = self.add_weight(name="gamma", shape=shape[-1:])

    def call(self, x):
        return x * self.gamma + self.beta


@pytest.mark.parametrize("use_bias", [True, False])
def test_a_layer_keeps_its_own_order(use_bias):
    dense = keras.layers.Dense(2, use_bias=use_bias, name="dense")
    model = keras.Sequential([keras.Input((4,)), BetaFirst(name="norm"), dense])
    tensors = openfl_names(model)
    np.savez("in.npz", **tensors)
    assert "reordered" not in fx("model", "save", "-i", "in.npz", "-o", "out.h5").stderr
    model.load_weights("out.h5")
    assert_identical(dict(zip(tensors, model.get_weights())), tensors)


@pytest.mark.parametrize("path", ["a/extra", "b/inner/w"])
def test_a_dataset_that_no_layer_lists(path):
    with h5py.File("in.h5", "w") as file:
        one_layer(file, "w")["w"] = file["optimizer_weights/m"] = file[path] = gaussian(4)
    save = ("model", "save", "-i", "in.h5", "-o", "out.npz")
    refused(*save, saying=f"'{path}' would be lost")
    fx(*save, "--exclude", path)
    assert list(np.load("out.npz")) == ["a/w"]


def test_fx_reads_what_keras_saves():
    model = network()
    tensors = openfl_names(model)
    model.set_weights(list(tensors.values()))
    model.save("legacy.h5")
    assert list(load("legacy.h5")) == list(tensors)
    assert_identical(load("legacy.h5"), tensors)
    for name in ("new.keras", "new.weights.h5"):
        model.save(name) if name.endswith("keras") else model.save_weights(name)
        refused("model", "save", "-i", name, saying="architecture")


def one_layer(file, *names):
    file.attrs["layer_names"] = ["a"]
    group = file.create_group("a")
    group.attrs["weight_names"] = list(names)
    return group


def test_compressed_and_big_endian_datasets():
    tensors = {
        "a/w": gaussian(400, 400),
        "a/h": gaussian(5).astype("f2"),
        "a/i": np.int64([-1, 2**40]),
    }
    with h5py.File("in.h5", "w") as file:
        group = one_layer(file, *tensors)
        group.create_dataset("a/w", data=tensors["a/w"], compression="gzip")
        group["a/h"] = tensors["a/h"]
        group["a/i"] = tensors["a/i"].astype(">i8")
    assert_identical(load("in.h5"), tensors)
    fx("model", "save", "-i", "in.h5", "-o", "out.h5")
    with h5py.File("out.h5") as file:
        assert_identical({name: file["a"][name][()] for name in tensors}, tensors)


def test_a_model_cannot_pull_in_other_files():
    with h5py.File("other.h5", "w") as file:
        file["w"] = gaussian(4)
    with h5py.File("link.h5", "w") as file:
        one_layer(file, "w")["w"] = h5py.ExternalLink("other.h5", "w")
    with h5py.File("raw.h5", "w") as file:
        one_layer(file, "w").create_dataset("w", (4,), "f4", external=[("other.h5", 0, 16)])
    refused("model", "save", "-i", "link.h5", saying="cannot read its dataset")
    refused("model", "save", "-i", "raw.h5", saying="another file")
