"""Times whole commands beside their peers. fx-performance(7) gives the method."""

import argparse
import importlib.util
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import peers
from models import MODELS, write_model

from support import EXAMPLE, FX

PIPELINES = ["none", "zstd", "encrypted", "quantize:bits=4", "quantize:bits=8"]
COPY = "cp --reflink=never model.safetensors copy && sync copy"
PACKED, SAVED = "packed.pbuf", "saved.safetensors"


@dataclass
class Contender:
    name: str
    commands: dict  # By column, such as "pack/1".
    lossy: bool = False
    times_itself: bool = False
    seconds: dict = field(default_factory=lambda: defaultdict(list))
    peak_kib: int = 0
    size: int = 0
    snr: float = None


def shell(command):
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout


def timed(command, output):
    """Returns the seconds, the peak memory in KiB, and what the command printed."""
    Path(output).unlink(missing_ok=True)
    os.sync()
    start = time.perf_counter()
    printed = shell(f"/usr/bin/time -f %M -o peak sh -c {shlex.quote(command)}")
    return time.perf_counter() - start, int(Path("peak").read_text()), printed


def fx_contender(spec):
    fx = f"{shlex.quote(FX)} -q --no-warnings --key-file fx.key model"
    commands = {}
    for suffix, threads in (("", ""), ("/1", "--threads 1")):
        commands["pack" + suffix] = (
            f"{fx} pack -i model.safetensors -o {PACKED} --pipeline {spec} {threads}"
        )
        commands["save" + suffix] = f"{fx} save -i {PACKED} -o {SAVED} {threads}"
    return Contender("fx " + spec, commands, lossy="quantize" in spec)


def program(name, pack, save):
    pack = f"{pack} -o {PACKED} model.safetensors && sync {PACKED}"
    return Contender(name, {"pack": pack, "save": f"{save} -o {SAVED} {PACKED} && sync {SAVED}"})


def python_peer(name):
    run = f"{shlex.quote(sys.executable)} {shlex.quote(peers.__file__)} {name}"
    commands = {
        "pack": f"{run} pack model.safetensors {PACKED}",
        "save": f"{run} save {PACKED} {SAVED}",
    }
    return Contender(name, commands, lossy="eden" in name, times_itself=True)


def contenders_for(model, options):
    found = [fx_contender(spec) for spec in PIPELINES]
    if "/" not in model:
        found.append(program("zstd -3", "zstd -q -T0 -3", "zstd -q -d"))
    if model in ("gaussian", "real") and not options.no_peers:
        found.append(program("zstd -1", "zstd -q -T0 -1", "zstd -q -d"))
        found.append(program("age", "age -e -i age.key", "age -d -i age.key"))
        found += [
            python_peer(p) for p, needs in peers.NEEDS.items() if importlib.util.find_spec(needs)
        ]
    return found


def run_once(contender):
    for column, command in contender.commands.items():
        seconds, peak, printed = timed(command, PACKED if "pack" in column else SAVED)
        contender.seconds[column].append(
            float(printed.split()[-1]) if contender.times_itself else seconds
        )
        contender.peak_kib = max(contender.peak_kib, peak)
    contender.size = os.path.getsize(PACKED)
    if contender.lossy and contender.snr is None:
        diff = f"{shlex.quote(FX)} model diff model.safetensors {SAVED} --json --min-snr=-1000"
        contender.snr = json.loads(shell(diff))["snr_db"]


def measure(model, options):
    contenders, copies = contenders_for(model, options), []
    for _ in range(options.runs):
        for contender in contenders:
            # A peer that takes many seconds is far enough behind to be timed once.
            if max(contender.seconds["pack"], default=0) < 15:
                copies.append(timed(COPY, "copy")[0])
                run_once(contender)
    return contenders, statistics.median(copies)


def report(model, contenders, copy_seconds):
    size, columns = os.path.getsize("model.safetensors"), ["pack", "save", "pack/1", "save/1"]
    print(f"\n{model}: {size / 2**20:.1f} MiB; times are over cp + sync, {copy_seconds:.3f} s")
    print(" " * 20 + "".join(f"{title:>8}" for title in [*columns, "size %", "SNR dB", "MiB"]))
    for c in contenders:
        cells = [
            f"{statistics.median(c.seconds[k]) / copy_seconds:.2f}" if k in c.commands else ""
            for k in columns
        ]
        cells += [f"{100 * c.size / size:.2f}", f"{c.snr:.2f}" if c.snr else "", c.peak_kib // 1024]
        print(f"{c.name:20}" + "".join(f"{cell:>8}" for cell in cells), flush=True)


def report_growth(results):
    for model in ("gaussian", "small-tensors"):
        if model in results and f"{model}/10" in results:
            print(f"\n{model}: time over that of a tenth of it (pack, save)")
            for tenth, whole in zip(results[f"{model}/10"], results[model], strict=False):
                growth = [
                    statistics.median(whole.seconds[k]) / statistics.median(tenth.seconds[k])
                    for k in ("pack", "save")
                ]
                print(f"{whole.name:20}{growth[0]:8.1f}{growth[1]:8.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=[*MODELS, "real"], default=[*MODELS, "real"])
    parser.add_argument(
        "--real", type=Path, default=EXAMPLE / "save/best.pbuf", help="a model file"
    )
    parser.add_argument("--mebibytes", type=int, default=512)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--folder", default="build", help="on the disk to be measured")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    real, results = options.real.resolve(), {}
    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parents[1])

    with tempfile.TemporaryDirectory(dir=Path(options.folder).resolve()) as folder:
        os.chdir(folder)
        shell(f"{shlex.quote(FX)} key generate -o fx.key && age-keygen -o age.key 2>&1")
        print(f"On {len(os.sched_getaffinity(0))} CPUs; /1 is with one thread.")
        for model in options.models:
            if model == "real":
                shell(
                    shlex.join(
                        [FX, "model", "save", "-i", str(real), "-o", "model.safetensors", "--force"]
                    )
                )
            else:
                write_model(model, options.mebibytes << 20, "model.safetensors")
            results[model], copy_seconds = measure(model, options)
            report(model, results[model], copy_seconds)
    report_growth(results)


if __name__ == "__main__":
    main()
