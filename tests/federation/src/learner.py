"""A small network for Fashion-MNIST, from Debian's dataset-fashion-mnist, as OpenFL's classes."""

import zlib

import torch
from openfl.federated import PyTorchDataLoader, PyTorchTaskRunner
from torch import nn

from .fashion import examples


def network():
    return nn.Sequential(
        nn.Conv2d(1, 16, 5, stride=2), nn.BatchNorm2d(16), nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2), nn.BatchNorm2d(32), nn.ReLU(),
        nn.Flatten(), nn.Linear(800, 256), nn.ReLU(), nn.Linear(256, 10),
    )  # fmt: skip


def loss(output, target):
    return nn.functional.cross_entropy(output, target)


class Loader(PyTorchDataLoader):
    def __init__(self, data_path=None, batch_size=128, **_):
        data_path = data_path or ""  # `plan initialize` gives none.
        super().__init__(batch_size, random_seed=zlib.crc32(data_path.encode()))
        half = slice(data_path.endswith("b"), None, 2)
        self.X_train, self.y_train = (array[half] for array in examples("train"))
        self.X_valid, self.y_valid = (array[half] for array in examples("t10k"))

    def get_feature_shape(self):
        return [1, 28, 28]

    def get_num_classes(self):
        return 10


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
