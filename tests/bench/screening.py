"""How often screening stops honest sites, and how often it catches a fault, on trained networks.

It prints the table of fx-performance(7). Run it from tests/, with a Python that has PyTorch:
`PYTHONPATH=../pipelines/python FX_LIBRARY=../build/libfx.so python -m bench.screening SEED`.
The limits were set on seeds 0 and 1, so only other seeds say how good they are.
"""

import copy
import gzip
import itertools
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from torch import nn

import fx_pipelines

IMAGES, FORTUNES = Path("/usr/share/datasets/fashion-mnist"), Path("/usr/share/games/fortunes")
TOPICS = "art computers cookie definitions law linux people politics science work".split()
SITES, BUSY_SITES, BATCH, CONTEXT, FEDERATIONS = 10, 3, 16, 16, 50
STEPS = (1, 3, 10, 30, 100)  # Only the busy sites go beyond 10.
LATE = 400  # The steps on everyone's data that stand for the earlier rounds.
OPTIMIZERS = [
    lambda weights: torch.optim.SGD(weights, 0.05),
    lambda weights: torch.optim.SGD(weights, 0.01, momentum=0.9),
    lambda weights: torch.optim.Adam(weights, 0.001),
]
FAULTS = {"NaN": np.nan, "times 1000": 1000, "times 100": 100, "sign flipped": -1}
KINDS = ["equal", "unequal, weighted by steps", "unequal, no weights"]


def images():
    def read(name, skip):
        return torch.tensor(np.frombuffer(gzip.open(IMAGES / name).read()[skip:], np.uint8))

    x = read("t10k-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28) / 255
    y = read("t10k-labels-idx1-ubyte.gz", 8).long()
    return nn.functional.avg_pool2d(x, 2), y, y.numpy()


def texts():
    size = 1000 * (CONTEXT + 1)
    text = b"".join((FORTUNES / topic).read_bytes()[:size] for topic in TOPICS)
    rows = torch.tensor(np.frombuffer(text, np.uint8) % 128).long().view(-1, CONTEXT + 1)
    return rows[:, :-1], rows[:, 1:], np.arange(len(rows)) // 1000


def mlp():
    return nn.Sequential(nn.Flatten(), nn.Linear(196, 48), nn.ReLU(), nn.Linear(48, 10))


def cnn():
    def block(wide, wider):
        return nn.Conv2d(wide, wider, 3, 2), nn.BatchNorm2d(wider), nn.ReLU()

    return nn.Sequential(*block(1, 8), *block(8, 16), nn.Flatten(), nn.Linear(64, 10))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.letters, self.places = nn.Embedding(128, 16), nn.Embedding(CONTEXT, 16)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, 0, batch_first=True)
        self.head = nn.Linear(16, 128)

    def forward(self, x):
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        return self.head(self.layer(self.letters(x) + self.places.weight, mask, is_causal=True))


def arrays(network):
    return {name: value.numpy().copy() for name, value in network.state_dict().items()}


def train(network, make_optimizer, data, shares, steps, rng):
    """The network after each number of STEPS, up to `steps`."""
    x, y, classes = data
    optimizer, odds, found = make_optimizer(network.parameters()), shares[classes], {}
    for step, batch in enumerate(rng.choice(len(x), (steps, BATCH), p=odds / odds.sum()), 1):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(x[batch]).flatten(0, -2), y[batch].flatten()).backward()
        optimizer.step()
        if step in STEPS:
            found[step] = arrays(network)
    return found


def pools(seed):
    """For each network, optimizer, age and split: the base, and the sites trained from it."""
    rng, pictures = np.random.default_rng(seed), images()
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    networks = (mlp, pictures), (cnn, pictures), (Transformer, texts())
    for (make, data), optimizer in itertools.product(networks, OPTIMIZERS):
        network = make()
        for earlier in (0, LATE):
            train(network, optimizer, data, np.ones(10), earlier, rng)
            one_class = rng.permutation(np.eye(10))
            for split in one_class, rng.dirichlet([rng.choice([0.1, 0.5, 5])] * 10, SITES):
                most = [100] * BUSY_SITES + [10] * (SITES - BUSY_SITES)
                sites = [
                    train(copy.deepcopy(network), optimizer, data, shares, steps, rng)
                    for shares, steps in zip(split, most)
                ]
                yield arrays(network), sites


def federation(pool, kind, rng):
    chosen = [pool[i] for i in rng.permutation(SITES)[: rng.integers(2, SITES + 1)]]
    if kind == KINDS[0]:
        steps = [rng.choice(STEPS[:3])] * len(chosen)
    elif rng.random() < 0.5:
        steps = [rng.choice(list(site)) for site in chosen]
    else:  # The extreme: 1 to 100, with nothing between.
        steps = [100 if 100 in site else 1 for site in chosen]
    return [site[n] for site, n in zip(chosen, steps)], steps if kind == KINDS[1] else None


def spoiled(base, site, factor):
    return {
        name: start + np.float32(factor) * (site[name] - start) if start.ndim else site[name]
        for name, start in base.items()
    }


def screened(base, sites, weights):
    return fx_pipelines.report(sites, weights, base=base).sites


def study(trained, seed):
    rng, counts = np.random.default_rng(seed), {kind: Counter() for kind in KINDS}
    for (base, pool), kind, _ in itertools.product(trained, KINDS, range(FEDERATIONS)):
        sites, weights = federation(pool, kind, rng)
        count, rows = counts[kind], screened(base, sites, weights)
        count["rounds"] += 1
        count["honest", "stopped"] += any(row.refused for row in rows)
        count["honest", "marked"] += any(row.marks for row in rows)
        for fault, factor in FAULTS.items():
            row = screened(base, [spoiled(base, sites[0], factor), *sites[1:]], weights)[0]
            count[fault, "stopped"] += row.refused
            count[fault, "marked"] += bool(row.marks)
    print("| Steps | Rounds | Honest |", *(f"{fault} |" for fault in FAULTS))
    print("|---" * (len(FAULTS) + 3) + "|")
    for kind, count in counts.items():
        rounds = count["rounds"]
        honest = f"{count['honest', 'stopped']} ({count['honest', 'marked']})"
        caught = (
            f"{count[fault, 'stopped'] / rounds:.0%} ({count[fault, 'marked'] / rounds:.0%}) |"
            for fault in FAULTS
        )
        print(f"| {kind} | {rounds} | {honest} |", *caught)


if __name__ == "__main__":
    study(pools(int(sys.argv[1])), int(sys.argv[1]))
