"""Usage: PYTHONPATH=tests python tests/bench/masking.py MODEL.safetensors SITES

Measures one site's upload with `masked`, and with the client's code of Flower's SecAgg+. fx's time
is the whole command's, with its files. Flower's is that of the stage that masks, in memory. The
Python must have flwr and safetensors.
"""

import os
import shlex
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import numpy as np
from commands import fx_model, timed
from safetensors.numpy import load_file, save_file

from support import FX, gaussian
from support.masked_files import enrol


def mask_with_flower(path, count):
    mod = import_module("flwr.client.mod.secure_aggregation.secaggplus_mod")
    key, states = mod.Key, {i: mod.SecAggPlusState(nid=i) for i in range(1, count + 1)}
    defaults = {
        key.SAMPLE_NUMBER: count,
        key.SHARE_NUMBER: count,
        key.THRESHOLD: count - 1,
        key.CLIPPING_RANGE: 8.0,
        key.TARGET_RANGE: 1 << 22,
        key.MOD_RANGE: 1 << 32,
        key.MAX_WEIGHT: 1000.0,
    }
    keys = {str(i): list(mod._setup(state, defaults).values()) for i, state in states.items()}
    shares = {i: mod._share_keys(state, keys) for i, state in states.items()}
    others = list(states)[1:]
    inbox = {key.SOURCE_LIST: others}
    inbox[key.CIPHERTEXT_LIST] = [shares[i][key.CIPHERTEXT_LIST][0] for i in others]
    parameters = import_module("flwr.common").ndarrays_to_parameters(list(load_file(path).values()))
    start = time.process_time()
    mod._collect_masked_vectors(states[1], inbox, 100, parameters)
    print(time.process_time() - start)


def train(base, seed):
    model = load_file(base)
    noise = gaussian(max(a.size for a in model.values()), seed=seed) / 50
    moved = {n: a + noise[: a.size].reshape(a.shape) for n, a in model.items() if np.any(a % 1)}
    save_file({**model, **moved}, "trained.safetensors")


def upload(site, base, number, bits):
    files = "-i", "trained.safetensors", "-o", f"{site}.pbuf", "--base", base
    spec = f"masked:roster=roster,bits={bits},key_file={site}.key"
    own = "--round", number, "--weight", 100, "--residual", f"{site}.lost"
    command = FX, "model", "pack", *files, "--pipeline", spec, *own
    return timed(shlex.join(map(str, command)), f"{site}.pbuf")


def compare(model, count):
    sites = [f"site{i}" for i in range(count)]
    enrol(sites)
    train(model, 1)
    flower = timed(shlex.join([sys.executable, __file__, "--flower", str(count)]), "nothing")
    theirs = float(flower.printed)
    print(f"{'':24}{'CPU seconds':>12}{'share':>8}{'peak MiB':>10}")
    print(f"{'SecAgg+':24}{theirs:12.2f}{1:8.3f}{flower.peak_kib / 1024:10.0f}")
    for bits in 8, 1:
        train(model, 1)
        first = [upload(site, model, 1, bits) for site in sites][0]
        uploads = [f"{site}.pbuf" for site in sites]
        fx_model("aggregate", *uploads, "--base", model, "-o", "round1.pbuf", "--force")
        fx_model("save", "-i", "round1.pbuf", "-o", "round1.safetensors", "--force")
        train("round1.safetensors", 2)
        for name, cost in ("first", first), ("later", upload(sites[0], "round1.pbuf", 2, bits)):
            figures = f"{cost.cpu_seconds:12.2f}{cost.cpu_seconds / theirs:8.3f}"
            print(f"{f'bits={bits}, {name} round':24}{figures}{cost.peak_kib / 1024:10.0f}")


def main(model, count):
    if model == "--flower":
        return mask_with_flower("trained.safetensors", int(count))
    model = os.path.abspath(model)
    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parents[1])
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        return compare(model, int(count))


if __name__ == "__main__":
    main(*sys.argv[1:])
