"""The size and SNR of real updates of pretrained models, also beside NNCodec.

Usage: PYTHONPATH=tests:pipelines/python python tests/bench/updates.py TASK [NNCODEC_PYTHON]

tasks.py has the tasks. Each is trained once, and its updates stay in build/updates.
"""

import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np

from support import ROOT, fx, read_safetensors

CACHE = ROOT / "build/updates"
FEW, MANY = 5, 100
RATES = [0.1, 0.25, 1]


def pair_of(name, steps):
    return [CACHE / f"{name}-{steps}-{side}.safetensors" for side in ("base", "site")]


def train_pairs(name):
    """The first site's few steps in the last round of an exact run, and its many from the start."""
    import finetune
    from safetensors.numpy import save_file

    task = finetune.TASKS[name]()
    first, last = finetune.weights_of(task), task.rounds - 1
    late = finetune.exact_run(task, first, last)
    CACHE.mkdir(parents=True, exist_ok=True)
    for base, steps in (late, finetune.steps_of(last)), (first, range(MANY)):
        site = finetune.train(task, base, task.sites[0], steps)
        for model, path in zip((base, site), pair_of(name, len(steps)), strict=True):
            save_file(model, CACHE / "partial")
            (CACHE / "partial").rename(path)


def snr_of(*paths):
    """Plain sums of squares, as for NNCodec. Batch norm's statistics are left out."""
    base, site, decoded = map(read_safetensors, paths)
    names = [name for name in site if "running_" not in name]
    signal, noise = (
        sum(np.square(site[name] - other[name]).sum(dtype="f8") for name in names)
        for other in (base, decoded)
    )
    return 10 * math.log10(signal / noise)


def measure(base, site, bits):
    """Returns the size of the file, and the SNR of the update."""
    packed, saved, common = CACHE / "up.pbuf", CACHE / "up.safetensors", ("--base", base, "--force")
    fx("model", "pack", "-i", site, "-o", packed, "--pipeline", f"quantize:bits={bits}", *common)
    fx("model", "save", "-i", packed, "-o", saved, *common)
    return packed.stat().st_size, snr_of(base, site, saved)


def report(base, site, nncodec):
    count = sum(values.size for values in read_safetensors(site).values())
    for bits in RATES:
        size, snr = measure(base, site, bits)
        print(f"bits={bits}: {snr:.2f} dB at {8 * size / count:.3f} bits a value")
        if nncodec and bits < 1:
            words = [nncodec, Path(__file__).with_name("nnc.py"), base, site, str(snr)]
            [(size, seconds)] = json.loads(subprocess.check_output(words).splitlines()[-1])
            print(f"  NNCodec takes {8 * size / count:.3f} bits, and {seconds:.2f} CPU seconds")


def main(name, nncodec=None):
    if not pair_of(name, MANY)[1].exists():
        train_pairs(name)
    for steps in FEW, MANY:
        print(f"{name}, {steps} steps")
        report(*pair_of(name, steps), nncodec)


if __name__ == "__main__":
    main(*sys.argv[1:])
