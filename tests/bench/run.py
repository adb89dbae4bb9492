"""Times every job of jobs.py beside its peer, and lists the worst ratio first.

fx-performance(7) gives the method.
"""

import argparse
import functools
import os
import re
import sys
import tempfile
from pathlib import Path

import huggingface_hub
import models
from inputs import MODEL, make_inputs
from jobs import JOBS
from work import run

from support import FX

MODELS = ["16x128x160", "distilbert/distilgpt2", "20000x6710"]
HEADINGS = ["Job", "CPU s", "MiB", "Peer", "CPU s", "MiB", "Ratio", "Goal"]


def write_model(name, path):
    if re.fullmatch(r"\d+(x\d+)+", name):
        return models.write_gaussian(path, *map(int, name.split("x")))
    if not os.path.exists(name):
        name = huggingface_hub.snapshot_download(name, allow_patterns="model*.safetensors*")
    return run([FX, "model", "save", "-i", name, "-o", str(path), "--dtype", "float32"])


def cheapest(work, runs):
    make_inputs(work)
    costs = []
    for _ in range(runs):
        try:
            costs.append(work.cost())
        finally:
            run(["sh", "-c", "rm -rf o o.* local_state"])
    return min(costs)


def measure(model, options):
    """Returns two costs for each job that ran. One that fails is reported, and the rest go on."""
    cost, found, home = functools.cache(lambda work: cheapest(work, options.runs)), {}, Path.cwd()
    with tempfile.TemporaryDirectory(dir=options.folder.resolve()) as folder:
        write_model(model, Path(folder, MODEL))
        os.chdir(folder)
        for job in options.jobs:
            try:
                found[job] = cost(job.ours), None if options.growth else cost(job.peer)
                print(line(cells(job, *found[job])), file=sys.stderr)
            except Exception as error:
                print(f"{job.name} FAILED: {error}", file=sys.stderr)
        os.chdir(home)
    return found


def ratio(ours, theirs):
    return ours.cpu_seconds / theirs.cpu_seconds


def cells(job, ours, theirs):
    def figures(cost):
        return f"{cost.cpu_seconds:.3f}", f"{cost.peak_mib:.0f}"

    if not theirs:
        return job.name, *figures(ours), *[""] * 5
    beside = job.peer_name, *figures(theirs), f"{ratio(ours, theirs):.2f}", job.goal or ""
    return job.name, *figures(ours), *beside


def line(row):
    return "{:28}{:>8}{:>6}  {:24}{:>8}{:>6}{:>8}{:>6}".format(*row)


def report(model, found):
    print(f"\n{model}\n{line(HEADINGS)}")
    for job in sorted(found, key=lambda job: -ratio(*found[job])):
        print(line(cells(job, *found[job])), flush=True)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--models",
        nargs="+",
        default=MODELS,
        help="files, folders, names on Hugging Face, or Gaussian tensors such as 32x2048x2048",
    )
    add("--rows", default="", metavar="REGEX", help="only the jobs whose names match")
    add("--goals", action="store_true", help="only the jobs that have a goal")
    add("--growth", action="store_true", help="the peer is the same job on the first model")
    add("--runs", type=int, default=2, help="of which the cheapest counts (default: 2)")
    add("--folder", type=Path, default="build", help="for files of 40 times the model's size")
    options = parser.parse_args()
    options.jobs = [
        job for job in JOBS if re.search(options.rows, job.name) and (job.goal or not options.goals)
    ]
    if not options.jobs:
        parser.error(f"no job matches '{options.rows}'; they are in tests/bench/jobs.py")
    if options.runs < 1 or (options.growth and len(options.models) < 2):
        parser.error("it takes at least one run, and for --growth two models")
    return options


def main():
    options, is_whole = parse_options(), True
    os.environ["PATH"] = f"{Path(FX).parent}:{os.environ['PATH']}"
    first = measure(options.models.pop(0), options) if options.growth else None
    for model in options.models:
        found = measure(model, options)
        if options.growth:
            found = {
                job._replace(peer_name="the first model", goal=None): (ours, first[job][0])
                for job, (ours, _) in found.items()
                if job in first
            }
        report(model, found)
        is_whole &= len(found) == len(options.jobs)
    return 0 if is_whole else 1


if __name__ == "__main__":
    sys.exit(main())
