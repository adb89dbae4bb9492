"""What `diff` and `tune` must count as signal, and what they must not."""

import numpy as np

from support import gaussian

# What is no weight, and could outweigh them all in a sum of squares.
BUFFERS = {
    "int64 positions": np.arange(512),
    "float32 positions": np.arange(512, dtype="f4"),
    "scalar": np.array(-1e4, "f4"),
    "counter": np.array(9000),
    "large mask": np.triu(np.full((300, 300), -1e9, "f4")),
    "least float": np.triu(np.full((8, 8), np.finfo("f4").min)),
    "mask of ones": np.tril(np.ones((300, 300), "f4")),
    "variances": np.exp(gaussian(8192) * 2),
    "norm scales": 1 + gaussian(64) / 10,
}


def trained(base):
    """The model a round later."""
    return {
        name: values + gaussian(*values.shape, seed=1000 + i) / 100
        for i, (name, values) in enumerate(base.items())
    }


def update_of(tensors, base):
    return {name: values.astype("f8") - base.get(name, 0) for name, values in tensors.items()}
