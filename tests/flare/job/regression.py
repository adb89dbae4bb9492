"""A task that needs only NumPy: each site pulls the weights toward a target of its own."""

import numpy as np

SIZES = 50, 10, 1


def _random(seed):
    return np.random.default_rng(seed).normal(size=(1000, 1000)).astype(np.float32)


def initial():
    return {"weight": _random(0), "bias": np.zeros(10, np.float32)}


def train(model, node, round):
    target = _random(0) + _random(1) / 10 + _random(2 + node) / 100
    return {"weight": (model["weight"] + target) / 2, "bias": model["bias"] + 1}


def score(model):
    return float(np.mean((model["weight"] - _random(0) - _random(1) / 10) ** 2, dtype=np.float64))
