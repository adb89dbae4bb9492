"""Flower's stock strategies train on Fashion-MNIST, with and without fx. `-s` shows the figures."""

import random

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAdam, FedAvg

from fx_pipelines import flower
from interop import training
from support.flower import LocalGrid

NODES, ROUNDS = 6, 10


def load(path):
    return ArrayRecord({name: Array(array) for name, array in np.load(path).items()})


def store(path, record):
    np.savez(path, **{name: array.numpy().astype("f4") for name, array in record.items()})


def client(mods):
    app = ClientApp(mods=mods)

    @app.train()
    def train(message, context):
        store("site.npz", message.content["arrays"])
        seed = message.content["config"]["server-round"] * 100 + context.node_id
        training.train("site.npz", "site.npz", context.node_id % training.SITES, seed)
        metrics = MetricRecord({"num-examples": training.STEPS * training.BATCH})
        return Message(RecordDict({"arrays": load("site.npz"), "m": metrics}), reply_to=message)

    @app.evaluate()
    def evaluate(message, context):
        metrics = MetricRecord({"num-examples": 1, "arrays": len(message.content["arrays"])})
        return Message(RecordDict({"m": metrics}), reply_to=message)

    return app


def federate(strategy, spec):
    """The final accuracy, and the bytes down and up after the first round."""
    random.seed(1)  # Flower samples nodes with it.
    training.initialize("init.npz", 1)
    grid = LocalGrid(client([flower.mod(spec)] if spec else []), NODES)
    result = strategy.start(
        flower.Grid(grid, spec) if spec else grid,
        load("init.npz"),
        ROUNDS,
        evaluate_fn=lambda number, _: grid.traffic.clear() if number == 1 else None,
    )
    assert len(result.train_metrics_clientapp) == ROUNDS
    store("final.npz", result.arrays)
    figures = training.accuracy("final.npz"), sum(grid.sent("down")), sum(grid.sent("up"))
    print(type(strategy).__name__, strategy.fraction_evaluate, spec, *figures)
    return figures


@pytest.mark.parametrize(
    ("strategy", "bits", "saving", "gap"),
    [
        (lambda: FedAvg(fraction_train=0.5), 0.25, 64, 0.015),
        (lambda: FedAvg(fraction_train=0.5), 0.35, 64, 0.01),
        (lambda: FedAdam(fraction_train=0.5, eta=0.01), 1, 24, 0.015),
    ],
    ids=["FedAvg-0.25", "FedAvg-0.35", "FedAdam"],
)
def test_sampled_nodes_learn_from_a_fraction_of_the_bytes(strategy, bits, saving, gap, key):
    plain = federate(strategy(), None)
    coded = federate(strategy(), f"quantize:bits={bits}+encrypted:key_file={key}")
    assert plain[0] > 0.75
    assert coded[0] > plain[0] - gap
    assert coded[1] <= plain[1] / saving
    assert coded[2] <= plain[2] / saving
