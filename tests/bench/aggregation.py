"""The time of `fx model aggregate` for a few sites, and its memory for a thousand."""

import shlex
import statistics

from commands import timed

from support import CHUNK, FX, gaussian, write_safetensors

METHODS = ["weighted-average", "median", "trimmed-mean", "geometric-median"]
DISTINCT_SITES = 100  # More sites than these name the same files again.
OUTPUT = "aggregate.safetensors"


def write_sites(values):
    base, noise = gaussian(values), gaussian(values + DISTINCT_SITES, seed=1) / 50
    for i in range(DISTINCT_SITES):
        write_safetensors(f"site-{i}.safetensors", {"w": base + noise[i : i + values]})


def cost(binary, sites, options=""):
    paths = " ".join(f"site-{i % DISTINCT_SITES}.safetensors" for i in range(sites))
    fx = f"{shlex.quote(str(binary))} --no-warnings"
    return timed(f"{fx} model aggregate {paths} -o {OUTPUT} {options}", OUTPUT)


def report_time(runs, other_fx):
    write_sites(32 * CHUNK)
    print("\naggregate, sites of 16 MiB: seconds and CPU seconds, then both over the other fx's")
    binaries = [FX, other_fx] if other_fx else [FX]
    for sites in (2, 5, 20, 100):
        turns = [[cost(binary, sites)[:2] for binary in binaries] for _ in range(runs)]
        ours, *others = (
            [statistics.median(turn[i][k] for turn in turns) for k in (0, 1)]
            for i in range(len(binaries))
        )
        ratios = [ours[k] / theirs[k] for theirs in others for k in (0, 1)]
        print(f"{sites:4} sites" + "".join(f"{cell:9.3f}" for cell in ours + ratios), flush=True)


def report_memory():
    write_sites(2 * CHUNK)
    print("\naggregate, 1,000 sites of 1 MiB: peak MiB with --threads 1, 2 and 256")
    for method in METHODS:
        costs = [cost(FX, 1000, f"--method {method} --threads {n}") for n in (1, 2, 256)]
        print(f"{method:20}" + "".join(f"{c.peak_kib // 1024:9}" for c in costs), flush=True)
