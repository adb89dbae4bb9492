"""A small network for Fashion-MNIST, from Debian's dataset-fashion-mnist, as OpenFL's classes."""

import gzip
import zlib

import numpy as np
import torch
from openfl.federated import PyTorchDataLoader, PyTorchTaskRunner
from torch import nn


def examples(part, most=60000):
    def read(kind, offset, size):
        with gzip.open(f"/usr/share/datasets/fashion-mnist/{part}-{kind}-ubyte.gz") as file:
            return np.frombuffer(file.read(offset + most * size), "u1", offset=offset)

    images = read("images-idx3", 16, 784).reshape(-1, 1, 28, 28) / np.float32(255)
    return images, read("labels-idx1", 8, 1).astype("i8")


def network():
    return nn.Sequential(
        nn.Conv2d(1, 16, 5, stride=2), nn.BatchNorm2d(16), nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2), nn.BatchNorm2d(32), nn.ReLU(),
        nn.Flatten(), nn.Linear(800, 256), nn.ReLU(), nn.Linear(256, 10),
    )  # fmt: skip


def loss(output, target):
    return nn.functional.cross_entropy(output, target)


class Loader(PyTorchDataLoader):
    def __init__(self, data_path, batch_size, **_):
        super().__init__(batch_size, random_seed=zlib.crc32(data_path.encode()))
        half = slice(data_path.endswith("b"), None, 2)
        self.X_train, self.y_train = (array[half] for array in examples("train"))
        self.X_valid, self.y_valid = (array[half] for array in examples("t10k"))


class Runner(PyTorchTaskRunner):
    def __init__(self, **settings):
        torch.manual_seed(0)
        torch.set_num_threads(1)
        super().__init__(device="cpu", loss_fn=loss, **settings)
        self.layers = network()
        # One without state, which OpenFL would upload too, and never through a lossy pipeline.
        self.optimizer = torch.optim.SGD(self.parameters(), lr=0.1)

    def forward(self, images):
        return self.layers(images)
