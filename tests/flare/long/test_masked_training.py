"""Three deployed sites train on Fashion-MNIST under masks, against a job without fx."""

import time
from pathlib import Path

import numpy as np
from federation.src.numpy_network import first_model
from flare import deployment
from flare.job import fashion_task

ROUNDS = 10


def test_two_bits_keep_the_accuracy(monkeypatch):
    here, accuracy, up = Path.cwd(), {}, {}
    for name in ("masked", "plain"):
        (here / name).mkdir()
        monkeypatch.chdir(here / name)
        np.savez("start.npz", **first_model())
        lines = deployment.lines_that_mask("bits=2") if name == "masked" else ""
        relay, _ = deployment.run("fashion_task", ROUNDS, lines, sites=deployment.THREE_SITES)
        accuracy[name] = fashion_task.score(np.load("final.npz"))
        up[name] = relay.between(0, time.time(), "up")
    print(f"accuracy {accuracy}, bytes up {up}")
    assert accuracy["plain"] > 0.78 and accuracy["plain"] - accuracy["masked"] < 0.007
    assert up["masked"] < up["plain"] / 4
