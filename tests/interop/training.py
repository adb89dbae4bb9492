"""A site's training script: a network of 784, 384 and 10 units, and plain SGD on Fashion-MNIST."""

import functools
import gzip

import numpy as np

SITES, STEPS, BATCH, RATE = 3, 30, 64, 0.1


@functools.cache
def dataset(part):
    """From Debian's dataset-fashion-mnist."""

    def read(kind, header):
        with gzip.open(f"/usr/share/datasets/fashion-mnist/{part}-{kind}-ubyte.gz") as file:
            return np.frombuffer(file.read(), "u1", offset=header)

    return read("images-idx3", 16).reshape(-1, 784), read("labels-idx1", 8)


def forward(model, images):
    x = (images.astype("f4") - 73) / 90  # The mean and deviation of the pixels.
    hidden = np.maximum(x @ model["fc1.weight"].T + model["fc1.bias"], 0)
    return x, hidden, hidden @ model["fc2.weight"].T + model["fc2.bias"]


def initialize(path, seed):
    random, model = np.random.default_rng(seed), {}
    for layer, shape in {"fc1": (384, 784), "fc2": (10, 384)}.items():
        model[f"{layer}.weight"] = (random.uniform(-1, 1, shape) / shape[1] ** 0.5).astype("f4")
        model[f"{layer}.bias"] = np.zeros(shape[0], "f4")
    np.savez(path, **model)


def train(source, target, site, seed, classes=None):
    """With `classes`, the site has no images of the others."""
    model, random = dict(np.load(source)), np.random.default_rng([site, seed])
    images, labels = (values[site::SITES] for values in dataset("train"))
    if classes:
        images, labels = (values[np.isin(labels, classes)] for values in (images, labels))
    for batch in random.choice(len(labels), (STEPS, BATCH), replace=False):
        x, hidden, scores = forward(model, images[batch])
        error = np.exp(scores - scores.max(1, keepdims=True))
        error /= error.sum(1, keepdims=True)
        error[np.arange(BATCH), labels[batch]] -= 1
        error *= RATE / BATCH
        hidden_error = error @ model["fc2.weight"] * (hidden > 0)
        for layer, inputs, step in [("fc1", x, hidden_error), ("fc2", hidden, error)]:
            model[f"{layer}.weight"] -= step.T @ inputs
            model[f"{layer}.bias"] -= step.sum(0)
    np.savez(target, **model)


def accuracy(path):
    images, labels = dataset("t10k")
    return np.mean(forward(dict(np.load(path)), images)[2].argmax(1) == labels)
