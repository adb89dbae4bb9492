"""Short federations with Flower's own programs."""

from pathlib import Path

import numpy as np
import pytest
from flower.app import bowl

from support.flower_deployed import Run, masked

ROUNDS = 2
SIZE = sum(array.nbytes for array in bowl.initial().values())
DIFFERENCES = 2 * ROUNDS * SIZE / 20  # More than all that two nodes need one way.


def federate(**options):
    run = Run("quantize:bits=1", ROUNDS, **options)
    scores = run.noted("score")
    assert len(scores) == ROUNDS + 1 and scores[-1] < 0.5 * scores[0]
    assert run.sent("up") < DIFFERENCES
    assert max(run.noted("context")) < 1000
    assert not run.states()
    assert f"Round {ROUNDS}: down" in Path("run.log").read_text()
    return run


def test_a_model_that_the_nodes_have_is_never_sent():
    np.savez("start.npz", **bowl.initial())
    assert federate(start="start.npz").sent("down") < DIFFERENCES


def test_a_numpy_client_asks_for_the_whole_model_once():
    assert SIZE < federate(app="older").sent("down") < 2 * SIZE + DIFFERENCES


def test_three_nodes_are_summed_under_masks(monkeypatch):
    monkeypatch.setenv("BOWL_LAYERS", "1")
    run = Run(masked(3, "bits=8"), ROUNDS, nodes=3)
    model = bowl.initial()
    for round in range(ROUNDS):
        model = {"0": np.mean([bowl.train(model, node, round)["0"] for node in range(3)], 0)}
    assert run.noted("replies") == [3] * ROUNDS
    assert run.noted("score")[-1] == pytest.approx(bowl.score(model), rel=0.02)
    assert not run.states()
