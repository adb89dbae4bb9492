"""The .keras and .weights.h5 of the real Keras 3, as inputs and as templates."""

import os
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import fx_pipelines
from support import assert_identical, fx, gaussian, load, refused

os.environ["KERAS_BACKEND"] = "torch"
import keras  # noqa: E402
from keras import layers  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

KINDS = ["m.keras", "m.weights.h5"]


def network():
    """Neither its names, its classes nor its attributes are in alphabetical order."""
    start = keras.Input((5, 4))
    x = layers.Conv1D(4, 1, name="zeta")(start)
    x = layers.BatchNormalization(name="norm")(x)
    x = layers.Bidirectional(layers.GRU(2, return_sequences=True), name="both")(x)
    x = layers.MultiHeadAttention(1, 4, name="attend")(x, x)
    x = layers.TimeDistributed(layers.Dense(4), name="each")(x)
    x = layers.LSTM(4, name="memory")(x)
    x = keras.Sequential([layers.Dense(4, name=f"d{11 - i}") for i in range(12)], name="inner")(x)
    x = layers.LayerNormalization(name="last_norm")(x)
    return keras.Model(start, layers.Dense(2, name="alpha")(x))


def save(model, name):
    model.save(name) if name.endswith(".keras") else model.save_weights(name)


def randomize(model):
    arrays = [abs(gaussian(*w.shape, seed=i)) / 4 for i, w in enumerate(model.get_weights())]
    model.set_weights(arrays)
    return {f"arr_{i}": array for i, array in enumerate(arrays)}


@pytest.mark.parametrize("name", KINDS)
def test_weights_come_in_keras_order_with_their_names(name):
    model = network()
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    arrays = randomize(model)
    save(model, name)
    assert_identical(load(name, "--positional"), arrays)
    assert {"zeta/kernel", "norm/moving_variance", "memory/recurrent_kernel", "each/bias"} | {
        "attend/query/kernel",
        "inner/d11/bias",
    } <= set(load(name))
    told = fx("model", "save", "-i", name, "-o", "out.npz").stderr
    assert "--into" in told and "optimizer" in told and "warning" not in told


@pytest.mark.parametrize("name", KINDS)
def test_a_filled_template_predicts_the_same(name):
    model = network()
    save(model, name)
    np.savez("round.npz", **randomize(model))
    fx("model", "save", "-i", "round.npz", "--into", name, "-o", f"new.{name}")
    if name.endswith(".keras"):
        loaded = keras.models.load_model(f"new.{name}")
    else:
        loaded = network()
        loaded.load_weights(f"new.{name}")
    assert all(map(np.array_equal, loaded.get_weights(), model.get_weights()))
    batch = gaussian(2, 5, 4)
    assert np.array_equal(loaded.predict_on_batch(batch), model.predict_on_batch(batch))
    wrong_name = ("model", "save", "-i", "round.npz", "--into", name, "-o", "new.h5")
    refused(*wrong_name, saying="would not open", status=2)


def test_an_older_archive_has_its_names_in_the_config():
    model = network()
    arrays = randomize(model)
    model.save("m.keras")
    with zipfile.ZipFile("m.keras") as archive:
        config = archive.read("config.json").replace(b"0.99", b"-Infinity")
        archive.extract("model.weights.h5")
    with h5py.File("model.weights.h5", "r+") as file:
        file.visititems(lambda _, group: group.attrs.clear())
    with zipfile.ZipFile("old.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("config.json", config)
        archive.write("model.weights.h5")
    assert_identical(load("old.keras", "--positional"), arrays)
    assert {"zeta/kernel", "inner/d11/bias", "each/kernel"} <= set(load("old.keras"))
    assert_identical(load("model.weights.h5", "--positional"), arrays)
    assert "conv1d/kernel" in load("model.weights.h5")


class Pair(keras.Model):
    def __init__(self):
        super().__init__()
        self.b = layers.Dense(3, name="first")
        self.a = layers.Dense(3, name="second")

    def call(self, x):
        return self.a(self.b(x))


@pytest.mark.filterwarnings("error:.*the order of")
def test_an_order_that_the_file_lacks_is_not_guessed():
    model = Pair()
    model(gaussian(1, 3))
    np.savez("round.npz", **randomize(model))
    model.save_weights("m.weights.h5")
    for command in ("model", "save", "-o", "named.npz", "-i"), ("model", "aggregate", "-o", "a.pt"):
        refused(*command, "m.weights.h5", saying=["order of", "--allow unordered"])
    with pytest.raises(fx_pipelines.InputError, match="the order of"):
        fx_pipelines.load("m.weights.h5")
    refused("history", "add", "m.weights.h5", saying="--allow unordered")
    fx("model", "save", "-i", "m.weights.h5", "-o", "named.npz", "--allow", "unordered")
    into = ("--into", "m.weights.h5", "-o", "new.weights.h5")
    refused("model", "save", "-i", "round.npz", *into, saying="does not record the order")
    fx("model", "save", "-i", "named.npz", *into)
    assert_identical(load("new.weights.h5", "--allow", "unordered"), load("named.npz"))


def test_one_shard_is_not_taken_for_the_model():
    network().save_weights("m.weights.json", max_shard_size=1e-6 * 4)
    refused("model", "save", "-i", "m_00000.weights.h5", "-o", "x.npz", saying="other shards")


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_a_template_gives_its_optimizer_but_not_the_moments(name):
    model = keras.Sequential([keras.Input((3,)), layers.Dense(2)])
    model.compile(keras.optimizers.Adam(0.25), keras.losses.MeanSquaredError())
    model.train_on_batch(np.ones((2, 3)), np.ones((2, 2)))
    model.save(name)
    fx("model", "save", "-i", name, "--into", name, "-o", f"new.{name}")
    data = Path(f"new.{name}").read_bytes()
    for moment in model.optimizer.variables[2:]:
        assert moment.numpy().tobytes() not in data
    loaded = keras.models.load_model(f"new.{name}")
    assert (int(loaded.optimizer.iterations), float(loaded.optimizer.learning_rate)) == (0, 0.25)
    assert np.array_equal(loaded.get_weights()[0], model.get_weights()[0])
