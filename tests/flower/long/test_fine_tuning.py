"""distilgpt2 in deployed Flower. `-s` shows the figures."""

import numpy as np

from support import finetune
from support.flower_deployed import Run

ROUNDS = 5


def test_a_hundredth_of_the_bytes_learns_as_much():
    first = finetune.initial()
    np.savez("start.npz", **first)
    plain_bytes = 2 * ROUNDS * sum(array.nbytes for array in first.values())
    # This also fetches the tokenizer, as the parties run offline.
    assert abs(finetune.score(first) - finetune.PLAIN_LOSSES[0]) < 0.001
    del first
    run = Run("quantize:bits=0.25", ROUNDS, task="finetune", start="start.npz")
    losses, plain = run.noted("score"), finetune.PLAIN_LOSSES
    print(losses, plain_bytes, run.sent("down"), run.sent("up"), run.peaks)
    assert run.noted("replies") == [2] * ROUNDS
    assert max(run.sent("down"), run.sent("up")) < plain_bytes / 100
    assert losses[0] - losses[-1] > 0.98 * (plain[0] - plain[-1])
    assert max(run.noted("context")) < 1000
    assert not run.states()
