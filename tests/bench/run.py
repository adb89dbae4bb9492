"""Times whole commands beside their peers. fx-performance(7) gives the method."""

import argparse
import importlib.util
import os
import shlex
import statistics
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import aggregation
import history
import peers
import rounds
import updates
from commands import fx_model, shell, snr_between, timed
from models import MODELS, write_model

from support import EXAMPLE, FX

PIPELINES = [
    "none",
    "zstd",
    "encrypted",
    "quantize:bits=4",
    "quantize:bits=8",
]
TRELLISES = ["quantize:bits=2,trellis=true", "quantize:bits=4,trellis=true"]
DIFFERENCES = ["zstd", "quantize:bits=4", "quantize:bits=0.5"]
MODELS_WITH_A_BASE = ["gaussian", "bfloat16", "one-tensor", "small-tensors"]
COLUMNS = ["pack", "save", "pack/1", "save/1"]
COPY = "cp --reflink=never model.safetensors copy && sync copy"
BASE, PACKED, SAVED = "base.safetensors", "packed.pbuf", "saved.safetensors"
UPDATES = Path(__file__).resolve().parents[2] / "build/updates"
OUTPUTS = {"pack": PACKED, "save": SAVED, "verify": "nothing"}


@dataclass
class Contender:
    name: str
    commands: dict  # By column, such as "pack/1".
    lossy: bool = False
    has_base: bool = False
    times_itself: bool = False
    rival: "Contender" = None  # The other fx at the same work.
    seconds: dict = field(default_factory=lambda: defaultdict(list))
    cpu_seconds: dict = field(default_factory=lambda: defaultdict(list))
    peak_kib: int = 0
    size: int = 0
    snr: float = None


def fx_contender(name, binary, spec, has_base, verifies):
    key = "--key-file fx.key" if "encrypted" in spec else ""
    fx = f"{shlex.quote(str(binary))} -q --no-warnings {key} model"
    base = f"--base {BASE}" if has_base else ""
    commands = {}
    for suffix, threads in (("", ""), ("/1", "--threads 1")):
        commands["pack" + suffix] = (
            f"{fx} pack -i model.safetensors -o {PACKED} --pipeline {spec} {base} {threads}"
        )
        commands["save" + suffix] = f"{fx} save -i {PACKED} -o {SAVED} {base} {threads}"
    if verifies:
        commands["verify"] = f"{fx} verify {PACKED} {base}"
    name = f"{name} {spec}" + (" --base" if has_base else "")
    return Contender(name, commands, lossy="quantize" in spec, has_base=has_base)


def fx_contenders(model, other_fx):
    """What the other fx is too old for is held against its whole models and its plain grid."""
    work = [(spec, False) for spec in PIPELINES]
    work += [(spec, False) for spec in TRELLISES if model == "gaussian"]
    work += [(spec, True) for spec in DIFFERENCES if model in MODELS_WITH_A_BASE]
    ours = {job: fx_contender("fx", FX, *job, verifies=bool(other_fx)) for job in work}
    if not other_fx:
        return [*ours.values()]
    usage, theirs = shell(shlex.join([str(other_fx), "model", "pack", "--help"])), {}
    for (spec, has_base), contender in ours.items():
        known_spec = spec if "trellis" in usage else spec.removesuffix(",trellis=true")
        if "--base" not in usage:  # Then it has no fewer bits than 1 either.
            known_spec = known_spec.replace("bits=0.5", "bits=1")
        job = (known_spec, has_base and "--base" in usage)
        contender.rival = theirs.setdefault(
            job, fx_contender("other", other_fx, *job, verifies=True)
        )
    return [*ours.values(), *theirs.values()]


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
    found = fx_contenders(model, options.other_fx)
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
        cost = timed(command, OUTPUTS[column.removesuffix("/1")])
        if contender.times_itself:
            contender.seconds[column].append(float(cost.printed.split()[-1]))
        else:
            contender.seconds[column].append(cost.seconds)
            contender.cpu_seconds[column].append(cost.cpu_seconds)
        contender.peak_kib = max(contender.peak_kib, cost.peak_kib)
    contender.size = os.path.getsize(PACKED)
    if contender.lossy and contender.snr is None:
        base = ["--base", BASE] if contender.has_base else []
        contender.snr = snr_between("model.safetensors", SAVED, *base)


def measure(model, options):
    contenders, copies = contenders_for(model, options), []
    for _ in range(options.runs):
        for contender in contenders:
            # A peer that takes many seconds is far enough behind to be timed once.
            if max(contender.seconds["pack"], default=0) < 15:
                copies.append(timed(COPY, "copy").seconds)
                run_once(contender)
    return contenders, statistics.median(copies)


def print_row(name, cells):
    print(f"{name:32}" + "".join(f"{cell:>9}" for cell in cells), flush=True)


def median_over(times, unit):
    return f"{statistics.median(times) / unit:.2f}" if times else ""


def report(model, contenders, copy_seconds):
    size = os.path.getsize("model.safetensors")
    print(f"\n{model}: {size / 2**20:.1f} MiB; times are over cp + sync, {copy_seconds:.3f} s")
    print_row("", [*COLUMNS, "pack CPU", "save CPU", "size %", "SNR dB", "peak MiB"])
    for c in contenders:
        cells = [median_over(c.seconds[k], copy_seconds) for k in COLUMNS]
        cells += [median_over(c.cpu_seconds[k], copy_seconds) for k in ("pack", "save")]
        cells += [f"{100 * c.size / size:.2f}", f"{c.snr:.2f}" if c.snr else "", c.peak_kib // 1024]
        print_row(c.name, cells)


def cpu_seconds(contender, columns):
    return sum(statistics.median(contender.cpu_seconds[k]) for k in columns)


def report_rivals(model, contenders):
    print(f"\n{model}: CPU time over that of the other fx")
    print_row("", [*COLUMNS, "verify", "+pack"])
    sums = [*([k] for k in COLUMNS), ["verify"], ["pack", "verify"]]
    for c in (c for c in contenders if c.rival):
        cells = [f"{cpu_seconds(c, each) / cpu_seconds(c.rival, each):.2f}" for each in sums]
        print_row(c.name, [*cells, f"  over {c.rival.name}"])


def report_growth(results):
    for model in ("gaussian", "small-tensors"):
        if model in results and f"{model}/10" in results:
            print(f"\n{model}: time over that of a tenth of it (pack, save)")
            wholes = {contender.name: contender for contender in results[model]}
            for tenth in results[f"{model}/10"]:
                whole = wholes[tenth.name]
                growth = [
                    statistics.median(whole.seconds[k]) / statistics.median(tenth.seconds[k])
                    for k in ("pack", "save")
                ]
                print_row(whole.name, [f"{factor:.1f}" for factor in growth])


def absolute(text):
    return Path(text).resolve()


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", choices=[*MODELS, "real"], default=[*MODELS, "real"])
    parser.add_argument(
        "--real", type=absolute, default=EXAMPLE / "save/best.pbuf", help="a model file"
    )
    parser.add_argument("--mebibytes", type=int, default=512)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--folder", default="build", help="on the disk to be measured")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--no-aggregate", action="store_true")
    parser.add_argument("--history", type=int, default=200, help="how many rounds to store")
    parser.add_argument("--other-fx", type=absolute, help="a second fx to compare with")
    parser.add_argument("--rounds", type=absolute, help="a folder of models, numbered by round")
    parser.add_argument("--updates", nargs="*", choices=updates.NAMES, default=updates.NAMES)
    parser.add_argument("--nncodec", type=os.path.abspath, help="a Python that has NNCodec")
    options = parser.parse_args()
    if options.other_fx and not os.access(options.other_fx, os.X_OK):
        parser.error(f"cannot run '{options.other_fx}'")
    if options.rounds and not (
        options.rounds.is_dir() and len(rounds.last_two(options.rounds)) == 2
    ):
        parser.error(f"'{options.rounds}' is not a folder with two numbered models")
    return options


def main():
    options, results = parse_options(), {}
    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parents[1])

    with tempfile.TemporaryDirectory(dir=Path(options.folder).resolve()) as folder:
        os.chdir(folder)
        shell(f"{shlex.quote(FX)} key generate -o fx.key && age-keygen -o age.key 2>&1")
        print(f"On {len(os.sched_getaffinity(0))} CPUs; /1 is with one thread.")
        for model in options.models:
            if model == "real":
                fx_model("save", "-i", options.real, "-o", "model.safetensors", "--force")
            else:
                write_model(model, options.mebibytes << 20, "model.safetensors")
            if model in MODELS_WITH_A_BASE:
                write_model(model, options.mebibytes << 20, BASE, as_base=True)
            results[model], copy_seconds = measure(model, options)
            report(model, results[model], copy_seconds)
            if options.other_fx:
                report_rivals(model, results[model])
        if not options.no_aggregate:
            aggregation.report_time(options.runs, options.other_fx)
            aggregation.report_memory()
        if options.history:
            history.report_list(options.runs)
            history.report_rounds(options.history)
        updates.report(UPDATES, options.updates, options.other_fx, options.nncodec)
        if options.rounds:
            rounds.report(rounds.last_two(options.rounds))
    report_growth(results)


if __name__ == "__main__":
    main()
