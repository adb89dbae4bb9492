"""A task that takes no time: each node moves half way to a target of its own.

Its arrays are numbered, as a NumPyClient's are.
"""

import os

import numpy as np


def _layers():
    return range(int(os.environ.get("BOWL_LAYERS", "8")))


def _random(seed, layer):
    return np.random.default_rng([seed, int(layer)]).random((500, 500), "f4") - 0.5


def initial():
    return {str(layer): _random(9, layer) for layer in _layers()}


def _target(node, layer):
    return _random(9, layer) + 0.01 * _random(node, layer)


def train(model, node, round):
    return {layer: (array + _target(node, layer)) / 2 for layer, array in model.items()}


def score(model):
    return float(np.std(model["0"] - (_target(0, 0) + _target(1, 0)) / 2))
