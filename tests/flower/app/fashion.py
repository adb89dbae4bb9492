"""Fashion-MNIST at four nodes, of which each lacks three classes and has a weight of its own."""

import tempfile

import numpy as np
import training

WEIGHTS = [4000, 3000, 2000, 1000]


def _through_file(change, model):
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, **model)
        return change(file.name), dict(np.load(file.name))


def initial():
    return _through_file(lambda path: training.initialize(path, 1), {})[1]


def train(model, node, round):
    classes = [(3 * node + each) % 10 for each in range(7)]
    site, seed = node % training.SITES, 100 * round + node
    return _through_file(lambda path: training.train(path, path, site, seed, classes), model)[1]


def score(model):
    return float(_through_file(training.accuracy, model)[0])
