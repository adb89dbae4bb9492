"""What real updates of pretrained models cost. Each is trained once, and then kept in a folder."""

import json
import math
import os
import shlex
from pathlib import Path

import numpy as np
from commands import fx_model, shell, timed

from support import FX, read_safetensors

NAMES = ["decoder", "encoder", "resnet", "adapter"]
FEW, MANY = 5, 100
RATES = [0.1, 0.25, 1]
PACKED, SAVED = "update.pbuf", "update.safetensors"
COLUMNS = ["bits", "SNR dB", "pack s", "save s", "pack MiB", "save MiB"]


def pair_of(cache, name, steps):
    return [cache / f"{name}-{steps}-{side}.safetensors" for side in ("base", "site")]


def train_pairs(cache, name):
    """The first site's few steps in the last round of an exact run, and its many from the start."""
    import finetune
    from safetensors.numpy import save_file

    task = finetune.TASKS[name]()
    first, last = finetune.weights_of(task), task.rounds - 1
    late = finetune.exact_run(task, first, last)
    cache.mkdir(parents=True, exist_ok=True)
    for base, steps in (late, finetune.steps_of(last)), (first, range(MANY)):
        site = finetune.train(task, base, task.sites[0], steps)
        for model, path in zip((base, site), pair_of(cache, name, len(steps)), strict=True):
            save_file(model, cache / "partial")
            (cache / "partial").rename(path)


def snr_of(*paths):
    """Plain sums of squares, as for NNCodec. Batch norm's statistics are left out."""
    base, site, decoded = map(read_safetensors, paths)
    names = [name for name in site if "running_" not in name]
    signal, noise = (
        sum(np.square(site[name] - other[name]).sum(dtype="f8") for name in names)
        for other in (base, decoded)
    )
    return 10 * math.log10(signal / noise)


def measure(program, base, site, bits):
    """Returns the size of the file, the SNR of the update, and the costs to pack and to save."""

    def cost(verb, source, output, *options):
        words = [program, "-q", "model", verb, "-i", source, "-o", output, "--base", base, *options]
        return timed(shlex.join(map(str, words)), output)

    pack = cost("pack", site, PACKED, "--pipeline", f"quantize:bits={bits}")
    save = cost("save", PACKED, SAVED)
    return os.path.getsize(PACKED), snr_of(base, site, SAVED), pack, save


def print_row(title, cells):
    print(f"{title:24}" + "".join(f"{cell:>10}" for cell in cells), flush=True)


def report_pair(base, site, other_fx, nncodec):
    tensors = json.loads(fx_model("inspect", site, "--json"))["tensors"]
    count, ours = sum(math.prod(tensor["shape"]) for tensor in tensors), {}
    for title, program in {"fx": FX, "the other fx": other_fx}.items():
        for bits in RATES if program else []:
            size, snr, *costs = measure(program, base, site, bits)
            ours.setdefault(bits, snr)
            seconds = [f"{cost.cpu_seconds:.2f}" for cost in costs]
            peaks = [cost.peak_kib >> 10 for cost in costs]
            print_row(
                f"{title}, {bits}", [f"{8 * size / count:.3f}", f"{snr:.2f}", *seconds, *peaks]
            )
    if nncodec:
        snrs = [snr for bits, snr in ours.items() if bits < 1]
        words = [nncodec, Path(__file__).with_name("nnc.py"), base, site, *snrs]
        answers = json.loads(shell(shlex.join(map(str, words))).splitlines()[-1])
        for snr, (size, seconds) in zip(snrs, answers, strict=True):
            print_row("NNCodec", [f"{8 * size / count:.3f}", f"{snr:.2f}", f"{seconds:.2f}"])


def report(cache, names, other_fx, nncodec):
    for name in names:
        if not pair_of(cache, name, MANY)[1].exists():
            train_pairs(cache, name)
        for steps in FEW, MANY:
            print()
            print_row(f"{name}, {steps} steps", COLUMNS)
            report_pair(*pair_of(cache, name, steps), other_fx, nncodec)
