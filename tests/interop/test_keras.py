"""fx's .h5 in the real Keras 3, and Keras's and h5py's in fx."""

import os

import h5py
import numpy as np
import pytest

from interop import keras_models
from interop.keras_models import assert_weights, randomize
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
    write_safetensors("in.safetensors", {name: tensors[name] for name in shuffled})
    save = ("model", "save", "-i", "in.safetensors", "-o", "out.h5")
    refused(*save, saying="alphabetical order")
    model.save("start.h5")
    fx(*save, "--like", "start.h5")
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
    save = ("model", "save", "-i", "in.npz", "-o", "out.h5")
    if not use_bias:  # Nothing then shows that the layer was not sorted.
        refused(*save, saying="--into")
        model.save("start.h5")
    fx(*save, *([] if use_bias else ["--into", "start.h5"]))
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
        assert_identical(load(name), tensors)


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


def test_names_are_those_that_openfl_asks_for():
    model = keras_models.sequences(keras)
    tensors = openfl_names(model)
    model.set_weights(list(tensors.values()))
    model.save("start.h5")
    assert not fx("model", "pack", "-i", "start.h5", "-o", "init.pbuf").stderr
    assert list(load("init.pbuf")) == list(tensors)
    randomize(model, 1)
    fx("model", "save", "-i", "init.pbuf", "-o", "out.h5")
    model.load_weights("out.h5")
    assert_weights(model, tensors.values())


@pytest.mark.parametrize("kind", ["sequences", "bidirectional", "attention", "nested"])
def test_a_whole_model_gets_new_weights(kind):
    model = getattr(keras_models, kind)(keras)
    model.save("whole.h5")
    assert "--into" in fx("model", "save", "-i", "whole.h5", "-o", "plain.npz").stderr
    trained = randomize(model, 1)
    np.savez("flower.npz", *trained)
    np.savez("paths.npz", **{f"{w.path}:0": value for w, value in zip(model.weights, trained)})
    for name in ("flower.npz", "paths.npz"):
        fx("model", "save", "-i", name, "--into", "whole.h5", "-o", "out.h5", "--force")
        assert_weights(keras.models.load_model("out.h5"), trained)


INTO = ("model", "save", "-i", "flower.npz", "--into", "whole.h5", "-o", "out.h5")


def assert_arrays_go_both_ways(model):
    model.save("whole.h5")
    trained = randomize(model, 1)
    np.savez("flower.npz", *trained)
    assert "warning" not in fx(*INTO).stderr
    randomize(model, 2)
    model.load_weights("out.h5")
    assert_weights(model, trained)
    for route in ["out.h5"], ["flower.npz", "--like", "whole.h5"]:
        assert_weights(model, load(*route, "--positional").values())
    fx("model", "save", "-i", "out.h5", "--into", "flower.npz", "-o", "again.npz")
    assert_weights(model, np.load("again.npz").values())


@pytest.mark.parametrize("frozen", range(16))
def test_arrays_find_their_places_whatever_is_frozen(frozen):
    assert_arrays_go_both_ways(keras_models.partly_frozen(keras, frozen))


def test_a_models_own_weights_come_first_among_arrays():
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.norm = keras.layers.LayerNormalization()
            self.scale = self.add_weight(name="scale", shape=(2,))

        def call(self, x):
            return self.norm(x) * self.scale

    model = Net()
    model(gaussian(1, 2))
    assert_arrays_go_both_ways(model)


class Block(keras.layers.Layer):
    def __init__(self, width, **options):
        super().__init__(**options)
        self.frozen = keras.layers.Dense(4, trainable=False)
        self.trained = keras.layers.Dense(width)

    def call(self, x):
        return self.trained(self.frozen(x))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("width", [3, 4])
def test_only_shapes_place_arrays_within_a_users_layer(width):
    model = keras.Sequential([keras.Input((4,)), Block(width, name="block")])
    model(gaussian(1, 4))
    model.save("whole.h5")
    trained = randomize(model, 1)
    np.savez("flower.npz", *trained)
    refused("model", "save", "-i", "whole.h5", "--positional", "-o", "a.npz", saying="the order")
    if width == 4:
        refused(*INTO, saying="does not record the order of the weights in 'block'")
        return
    fx(*INTO)
    randomize(model, 2)
    model.load_weights("out.h5")
    assert_weights(model, trained)


def test_a_name_that_openfl_gives_to_two_weights():
    model = keras_models.bidirectional(keras)
    model.save("whole.h5")
    assert "OpenFL 1.7" in fx("model", "pack", "-i", "whole.h5", "-o", "init.pbuf").stderr
    np.savez("in.npz", **openfl_names(model))
    refused("model", "save", "-i", "in.npz", "--into", "whole.h5", "-o", "x.h5", saying="could be")


def test_a_models_own_weights_are_not_a_layer():
    model = keras_models.subclassed(keras)
    weights = randomize(model, 1)
    model.save("start.h5")
    fx("model", "save", "-i", "start.h5", "-o", "between.npz")
    fx("model", "save", "-i", "between.npz", "-o", "out.h5")
    randomize(model, 2)
    model.load_weights("out.h5")
    assert_weights(model, weights)


@pytest.mark.parametrize(
    ("names", "layers"),
    [
        (["net/b/kernel:0", "net/a/kernel:0", "scale:0"], ["b", "a"]),
        (["lstm/lstm_cell/kernel:0", "lstm/lstm_cell/bias:0"], ["lstm"]),
        (["mean:0", "variance:0", "a/kernel:0"], ["unnamed_layer_0", "a"]),
    ],
)
def test_layers_are_found_in_the_names_of_keras_2(names, layers):
    np.savez("in.npz", **{name: gaussian(2) for name in names})
    fx("model", "save", "-i", "in.npz", "-o", "out.h5")
    with h5py.File("out.h5") as file:
        assert [name.decode() for name in file.attrs["layer_names"]] == layers
    assert list(load("out.h5")) == names


def test_the_order_of_a_nested_model_is_not_guessed():
    names = ["body/a/moving_mean", "body/b/gamma", "head/kernel"]
    np.savez("in.npz", **{f"net/{name}:0": gaussian(2) for name in names})
    refused("model", "save", "-i", "in.npz", "-o", "out.h5", saying="--into")


def test_a_template_with_compressed_and_big_endian_datasets():
    tensors = {"a/w": gaussian(400, 400), "a/i": np.int64([-1, 2**40]), "a/b": gaussian(3)}
    np.savez("in.npz", **tensors)
    for name, storage in (("zip.h5", {"compression": "gzip"}), ("lossy.h5", {"scaleoffset": 2})):
        with h5py.File(name, "w") as file:
            group = one_layer(file, "w", "i", "b")
            group.create_dataset("w", data=tensors["a/w"].round(), **storage)
            group["i"], group["b"] = np.zeros(2, ">i8"), np.zeros(3, "f4")
    save = ("model", "save", "-i", "in.npz", "-o", "out.h5", "--into")
    refused(*save, "lossy.h5", saying="would change its values")
    fx(*save, "zip.h5")
    with h5py.File("out.h5") as file:
        for name, values in tensors.items():
            np.testing.assert_array_equal(file[name], values)
