"""Runs commands, and measures what they cost."""

import json
import os
import resource
import shlex
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from support import FX


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_kib: int
    printed: str


def shell(command):
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout


def fx_model(*args):
    return shell(shlex.join([FX, "-q", "model", *map(str, args)]))


def snr_between(original, decoded, *options):
    report = fx_model("diff", original, decoded, "--json", "--min-snr=-1000", *options)
    return json.loads(report)["snr_db"]


def cpu_seconds_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(command, output):
    Path(output).unlink(missing_ok=True)
    os.sync()
    start, cpu_start = time.perf_counter(), cpu_seconds_of_children()
    printed = shell(f"/usr/bin/time -f %M -o peak sh -c {shlex.quote(command)}")
    seconds, cpu_seconds = time.perf_counter() - start, cpu_seconds_of_children() - cpu_start
    return Cost(seconds, cpu_seconds, int(Path("peak").read_text()), printed)
