"""Two deployed sites fine-tune distilgpt2 for five rounds, at a quarter of a bit a weight."""

import time
from pathlib import Path

import numpy as np
from flare import deployment

from support import finetune, new_key

ROUNDS = 5


def test_a_hundredth_of_the_traffic_gives_the_same_loss():
    first = finetune.initial()
    plain = ROUNDS * len(deployment.SITES) * sum(array.nbytes for array in first.values())
    np.savez("start.npz", **first)
    before = finetune.score(first)  # This also fetches all that the sites will need.
    del first
    new_key()
    spec = f"quantize:bits=0.25+encrypted:key_file={Path.cwd()}/model.key"
    lines = f"from fx_pipelines import flare; flare.add(recipe, '{spec}', start='{Path.cwd()}/start.npz')"
    relay, peaks = deployment.run("support.finetune", ROUNDS, lines, seconds=1200)

    down, up = (relay.between(0, time.time(), way) for way in ("down", "up"))
    loss = finetune.score(dict(np.load("final.npz")))
    share = (before - loss) / (before - finetune.PLAIN_LOSSES[-1])
    print(f"down 1/{plain / down:.0f}, up 1/{plain / up:.0f}, loss {loss:.4f}, MiB {peaks}")
    assert max(down, up) < plain / 100
    assert share > 0.98
