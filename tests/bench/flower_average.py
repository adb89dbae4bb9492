"""Usage: PYTHONPATH=tests python tests/bench/flower_average.py MODEL.safetensors

Makes ten sites of the model, and averages them with fx and with Flower's `aggregate`. The Python
must have flwr and safetensors. Flower's time leaves its imports out.
"""

import os
import shlex
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from commands import timed
from flwr.server.strategy.aggregate import aggregate
from safetensors.numpy import load_file, save_file

from support import FX, gaussian

WEIGHTS = [100 * (i + 1) for i in range(10)]
SITES = [f"site-{i}.safetensors" for i in range(len(WEIGHTS))]
OURS, THEIRS = "fx.safetensors", "flower.safetensors"
RUNS = 3


def write_sites(model):
    noise = gaussian(max(a.size for a in model.values()) + len(SITES)) / 50
    for i, path in enumerate(SITES):
        site = {
            name: a + noise[i : i + a.size].reshape(a.shape) if np.any(a % 1) else a
            for name, a in model.items()
        }
        save_file(site, path)


def average_with_flower():
    start = time.process_time()
    sites = [load_file(path) for path in SITES]
    names = list(sites[0])
    average = aggregate(
        [([site[n] for n in names], w) for site, w in zip(sites, WEIGHTS, strict=True)]
    )
    save_file(dict(zip(names, average, strict=True)), THEIRS)
    with open(THEIRS, "rb") as file:
        os.fsync(file.fileno())
    print(time.process_time() - start)


def compare():
    weights = ",".join(map(str, WEIGHTS))
    fx = shlex.join([FX, "model", "aggregate", *SITES, "-w", weights, "-o", OURS])
    flower = shlex.join([sys.executable, __file__, "--flower"])
    turns = [(timed(fx, OURS), timed(flower, THEIRS)) for _ in range(RUNS)]
    ours, theirs = load_file(OURS), load_file(THEIRS)
    for name, values in theirs.items():
        np.testing.assert_allclose(ours[name], values, rtol=1e-6, atol=1e-7)

    print(f"{'':16}{'fx':>9}{'Flower':>9}{'share':>9}")
    for name, pairs in {
        "CPU seconds": [(a.cpu_seconds, float(b.printed)) for a, b in turns],
        "peak MiB": [(a.peak_kib / 1024, b.peak_kib / 1024) for a, b in turns],
    }.items():
        a, b = map(statistics.median, zip(*pairs, strict=True))
        print(f"{name:16}{a:9.2f}{b:9.2f}{a / b:9.3f}")


def main(argument):
    if argument == "--flower":
        return average_with_flower()
    model = load_file(argument)
    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parents[1])
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_sites(model)
        return compare()


if __name__ == "__main__":
    main(*sys.argv[1:])
