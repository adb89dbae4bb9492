"""distilgpt2 in deployed Flower. `-s` shows the figures."""

from pathlib import Path

import numpy as np
import pytest

from support import finetune
from support.flower_deployed import KINDS, Run

SPEC, ROUNDS = "quantize:bits=0.25", 5


@pytest.fixture
def size(own_folder):
    """The bytes of the pretrained model, which it saves as start.npz."""
    first = finetune.initial()
    np.savez("start.npz", **first)
    # This also fetches the tokenizer, as the parties run offline.
    assert abs(finetune.score(first) - finetune.PLAIN_LOSSES[0]) < 0.001
    return sum(array.nbytes for array in first.values())


def test_a_hundredth_of_the_bytes_learns_as_much(size):
    plain_bytes = 2 * ROUNDS * size
    run = Run(SPEC, ROUNDS, task="finetune", start="start.npz")
    losses, plain = run.noted("score"), finetune.PLAIN_LOSSES
    print(losses, plain_bytes, run.sent("down"), run.sent("up"), run.peaks)
    assert run.noted("replies") == [2] * ROUNDS
    assert max(run.sent("down"), run.sent("up")) < plain_bytes / 100
    assert losses[0] - losses[-1] > 0.98 * (plain[0] - plain[-1])
    assert max(run.noted("context")) < 1000
    assert not run.states()


def test_a_killed_node_costs_no_whole_model_and_fx_adds_little_memory(size, monkeypatch):
    run = Run(SPEC, 3, task="finetune", start="start.npz", kill=(0, 2))
    losses = run.noted("score")
    print(losses, size, run.sent("down"), run.sent("up"), run.peaks, flush=True)
    assert run.noted("replies") == [2, 1, 2]
    assert losses == sorted(losses, reverse=True) and losses[-1] < finetune.PLAIN_LOSSES[2]
    assert run.sent("down") < size / 10

    Path("plain").mkdir()
    monkeypatch.chdir("plain")
    plain = Run(None, 2, task="finetune")
    assert plain.noted("replies") == [2, 2]
    node, server = ((run.peaks[kind] - plain.peaks[kind]) * 2**20 / size for kind in KINDS)
    print(plain.peaks, node, server)
    assert node < 1 and server < 1.5
