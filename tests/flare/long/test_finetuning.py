"""Two deployed sites fine-tune distilgpt2, at a quarter of a bit a weight."""

import time
from pathlib import Path

import numpy as np
from flare import deployment

from support import finetune, new_key

ROUNDS = 5


def lines_that_add_fx():
    new_key()
    spec = f"quantize:bits=0.25+encrypted:key_file={Path.cwd()}/model.key"
    start = f"{Path.cwd()}/start.npz"
    return f"from fx_pipelines import flare; flare.add(recipe, '{spec}', start='{start}')"


def test_a_hundredth_of_the_traffic_gives_the_same_loss():
    first = finetune.initial()
    plain = ROUNDS * len(deployment.SITES) * sum(array.nbytes for array in first.values())
    np.savez("start.npz", **first)
    before = finetune.score(first)  # This also fetches all that the sites will need.
    del first
    relay, _ = deployment.run("support.finetune", ROUNDS, lines_that_add_fx(), seconds=1200)

    down, up = (relay.between(0, time.time(), way) for way in ("down", "up"))
    loss = finetune.score(dict(np.load("final.npz")))
    share = (before - loss) / (before - finetune.PLAIN_LOSSES[-1])
    print(f"down 1/{plain / down:.0f}, up 1/{plain / up:.0f}, loss {loss:.4f}")
    assert max(down, up) < plain / 100
    assert share > 0.98


def test_fx_adds_little_memory(monkeypatch):
    first, here, peaks = finetune.initial(), Path.cwd(), {}
    model = sum(array.nbytes for array in first.values()) / 2**20
    finetune.score(first)  # This fetches all that the sites will need.
    for name in ("fx", "plain"):
        (here / name).mkdir()
        monkeypatch.chdir(here / name)
        np.savez("start.npz", **first)
        lines = lines_that_add_fx() if name == "fx" else ""
        _, peaks[name] = deployment.run("one_step", 2, lines, seconds=600)

    added = {kind: (peak - peaks["plain"][kind]) / model for kind, peak in peaks["fx"].items()}
    print(f"peaks in MiB {peaks}, models added {added}")
    assert added["worker_process"] < 1 and added["runner_process"] < 1.5
