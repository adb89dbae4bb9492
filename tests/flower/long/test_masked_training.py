"""A deployed run on Fashion-MNIST under masks, beside the exact one. `-s` shows the figures."""

import importlib
import re
from pathlib import Path

import numpy as np

from support import ROOT
from support.flower_deployed import Run, masked

ROUNDS = 12


def test_one_bit_under_masks_learns_as_the_exact_run_does(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/interop")
    fashion = importlib.import_module("flower.app.fashion")
    nodes, model = len(fashion.WEIGHTS), fashion.initial()
    size = sum(array.nbytes for array in model.values())
    for round in range(1, ROUNDS + 1):
        trained = [fashion.train(model, node, round) for node in range(nodes)]
        columns = {name: [each[name] for each in trained] for name in model}
        model = {
            name: np.average(c, 0, fashion.WEIGHTS).astype("f4") for name, c in columns.items()
        }

    run = Run(masked(nodes, "bits=1"), ROUNDS, task="fashion", nodes=nodes)
    lines = re.findall(r"Round \d+: down .*?, up ([\d,]+) bytes", Path("run.log").read_text())
    first, *later = (int(sent.replace(",", "")) / nodes for sent in lines)
    print(fashion.score(model), run.noted("score")[-1], size, first, max(later), run.sent("up"))
    assert run.noted("replies") == [nodes] * ROUNDS
    assert fashion.score(model) > 0.75
    assert run.noted("score")[-1] > fashion.score(model) - 0.012
    assert len(later) == ROUNDS - 1 and max(later) < size / 28
