"""The NumPy task. In the second round each site says so in a file, and waits until that is gone."""

import time
from pathlib import Path

import regression


def train(model, node, round):
    if round == 2:
        sign = Path.home() / f"site-{node + 1}.waits"
        sign.touch()
        while sign.exists():
            time.sleep(0.1)
    return regression.train(model, node, round)
