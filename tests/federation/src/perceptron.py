"""A network that is quick enough for many runs of ten rounds, at three sites."""

import numpy as np
import torch
from openfl.federated import PyTorchDataLoader, PyTorchTaskRunner
from torch import nn

from . import learner
from .fashion import examples

SITES = "abc"
EXAMPLES_A_SITE = 4000


def network():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))


class Loader(learner.Loader):
    def __init__(self, data_path=None, batch_size=32, **_):
        site = SITES.index((data_path or "a")[-1])
        PyTorchDataLoader.__init__(self, batch_size)
        np.random.seed(site)
        share = slice(site, None, len(SITES))
        train = examples("train", len(SITES) * EXAMPLES_A_SITE)
        self.X_train, self.y_train = (array[share] for array in train)
        self.X_valid, self.y_valid = (array[share] for array in examples("t10k"))


class Runner(PyTorchTaskRunner):
    def __init__(self, adam, **settings):
        torch.manual_seed(0)
        torch.set_num_threads(1)
        super().__init__(device="cpu", loss_fn=learner.loss, **settings)
        self.layers = network()
        kind, rate = (torch.optim.Adam, 0.001) if adam else (torch.optim.SGD, 0.05)
        self.optimizer = kind(self.parameters(), lr=rate)

    def forward(self, images):
        return self.layers(images)
