"""A perceptron for Fashion-MNIST in plain NumPy."""

import numpy as np

SHAPES = {"w1": (784, 128), "b1": (128,), "w2": (128, 10), "b2": (10,)}


def first_model():
    normal = np.random.default_rng(0).normal
    return {name: normal(0, 0.05, shape).astype("f4") for name, shape in SHAPES.items()}


def forward(model, images):
    hidden = np.maximum(images @ model["w1"] + model["b1"], 0)
    return hidden, hidden @ model["w2"] + model["b2"]


def gradients(model, images, labels):
    hidden, scores = forward(model, images)
    outer = np.exp(scores - scores.max(1, keepdims=True))
    outer = (outer / outer.sum(1, keepdims=True) - np.eye(10, dtype="f4")[labels]) / len(labels)
    inner = (outer @ model["w2"].T) * (hidden > 0)
    return {"w1": images.T @ inner, "b1": inner.sum(0), "w2": hidden.T @ outer, "b2": outer.sum(0)}
