"""Short federations with Flower's own programs."""

from pathlib import Path

import numpy as np
import pytest
from flower.app import bowl

from support.flower_deployed import Run

ROUNDS = 2


@pytest.mark.parametrize("app", ["live", "older"], ids=["messages", "NumPyClient"])
def test_a_model_that_the_nodes_have_is_never_sent(app):
    first = bowl.initial()
    np.savez("start.npz", **first)
    run = Run("quantize:bits=1", ROUNDS, app=app, start="start.npz")
    scores = run.noted("score")
    assert len(scores) == ROUNDS + 1 and scores[-1] < 0.5 * scores[0]
    plain = 2 * ROUNDS * sum(array.nbytes for array in first.values())
    assert run.sent("down") < plain / 20 and run.sent("up") < plain / 20
    assert max(run.noted("context")) < 1000
    assert not run.states()
    assert f"Round {ROUNDS}" in Path("run.log").read_text()
