"""Fashion-MNIST, from Debian's dataset-fashion-mnist."""

import gzip

import numpy as np


def examples(part, most=60000):
    def read(kind, offset, size):
        with gzip.open(f"/usr/share/datasets/fashion-mnist/{part}-{kind}-ubyte.gz") as file:
            return np.frombuffer(file.read(offset + most * size), "u1", offset=offset)

    images = read("images-idx3", 16, 784).reshape(-1, 1, 28, 28) / np.float32(255)
    return images, read("labels-idx1", 8, 1).astype("i8")
