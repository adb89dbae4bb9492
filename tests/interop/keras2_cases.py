"""Keras 2, with the names of OpenFL 1.5 and 1.6. `make test-keras2` runs these."""

import numpy as np
import pytest
import tf_keras as keras

from interop import keras_models
from interop.keras_models import assert_weights, randomize
from support import assert_identical, fx, load, refused

PLAIN = ["sequences", "bidirectional", "attention", "normalized", "subclassed"]
INTO = ("model", "save", "-i", "flower.npz", "-o", "out.h5", "--into")


def federated(model, seed):
    return dict(zip([weight.name for weight in model.weights], randomize(model, seed)))


@pytest.mark.parametrize("kind", [*PLAIN, "nested"])
def test_names_agree_both_ways(kind):
    model = getattr(keras_models, kind)(keras)
    tensors = federated(model, 1)
    model.save_weights("start.h5")
    found = load("start.h5")
    assert_identical({name: found[name] for name in tensors}, tensors)
    assert len(found) == len(tensors)

    trained = federated(model, 2)
    np.savez("trained.npz", **trained)
    np.savez("flower.npz", *trained.values())
    routes = [("trained.npz", "--into", "start.h5"), ("flower.npz", "--into", "start.h5")]
    model.save_weights("trained.h5")
    routes += [("trained.h5",), ("trained.npz",)] if kind in PLAIN else [("trained.h5",)]
    for route in routes:
        randomize(model, 3)
        fx("model", "save", "-i", *route, "-o", "out.h5", "--force")
        model.load_weights("out.h5")
        assert_weights(model, trained.values())


def test_a_whole_model_gets_a_fresh_optimizer():
    model = keras_models.nested(keras)
    model.compile("adam", "mse")
    model.train_on_batch(np.ones((2, 3, 4)), np.ones((2, 3, 2)))
    model.save("whole.h5")
    trained = federated(model, 1)
    np.savez("trained.npz", **trained)
    fx("model", "save", "-i", "trained.npz", "--into", "whole.h5", "-o", "out.h5")
    loaded = keras.models.load_model("out.h5")
    assert_weights(loaded, trained.values())
    assert loaded.optimizer.iterations == 0


def test_a_model_nested_in_a_subclassed_one():
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.body = keras.Sequential([keras.layers.BatchNormalization() for _ in range(2)])
            self.head = keras.layers.Dense(2)

        def call(self, x):
            return self.head(self.body(x))

    model = Net()
    model(np.ones((1, 4)))
    model.save_weights("start.h5")
    trained = federated(model, 1)
    np.savez("trained.npz", **trained)
    randomize(model, 2)
    fx("model", "save", "-i", "trained.npz", "--into", "start.h5", "-o", "out.h5")
    model.load_weights("out.h5")
    assert_weights(model, trained.values())
    np.savez("flower.npz", *trained.values())
    refused(*INTO, "start.h5", "--force", saying="does not record the order")


@pytest.mark.parametrize("widths", [(4, 4, 4), (3, 5, 6)])
@pytest.mark.parametrize("frozen", range(16))
def test_arrays_are_placed_rightly_or_refused(frozen, widths):
    model = keras_models.partly_frozen(keras, frozen, widths)
    model.save("whole.h5")
    model.save_weights("weights.h5")
    trained = randomize(model, 1)
    np.savez("flower.npz", *trained)
    for template in "whole.h5", "weights.h5":
        saved = fx(*INTO, template, "--force", status=None)
        if saved.returncode and template == "weights.h5" and len(set(widths)) == 1:
            assert "model.save()" in saved.stderr
            continue
        assert saved.returncode == 0
        randomize(model, 2)
        model.load_weights("out.h5")
        assert_weights(model, trained)


def test_a_frozen_base_needs_no_architecture():
    kinds = [keras.layers.BatchNormalization, lambda: keras.layers.Dense(4)]
    base = keras.Sequential([keras.Input((4,)), *(kind() for kind in kinds * 3)])
    base.trainable = False
    model = keras.Sequential([keras.Input((4,)), base, keras.layers.Dense(2)])
    model.save_weights("start.h5")
    trained = randomize(model, 1)
    np.savez("flower.npz", *trained)
    fx(*INTO, "start.h5")
    randomize(model, 2)
    model.load_weights("out.h5")
    assert_weights(model, trained)
