"""Two kinds of work, a command and a Python statement, and what each costs."""

import gc
import multiprocessing
import re
import resource
import shlex
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import peers


class Cost(NamedTuple):
    cpu_seconds: float
    peak_mib: float


def run(words):
    result = subprocess.run(words, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{shlex.join(words)}: {result.stderr.strip()}")


def cpu_seconds_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def own_mib(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


class Command(NamedTuple):
    """The program is timed whole. `before` is a shell script, which is not timed."""

    text: str
    before: str = ""

    def cost(self):
        run(["sh", "-ec", self.before])
        start = cpu_seconds_of_children()
        run(["/usr/bin/time", "-f", "%M", "-o", "o.peak", *shlex.split(self.text)])
        return Cost(cpu_seconds_of_children() - start, int(Path("o.peak").read_text()) / 1024)


class Python(NamedTuple):
    """Both parts see the names of peers.py. Memory is the peak above what `before` left."""

    text: str
    before: str = ""

    def cost(self):
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            return child.submit(self.cost_in_this_process).result()

    def cost_in_this_process(self):
        gc.freeze()  # Or a collection would copy every page of the parent's objects.
        exec(self.before, vars(peers))
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        held, start = own_mib("VmRSS"), time.process_time()
        exec(self.text, vars(peers))
        return Cost(time.process_time() - start, own_mib("VmHWM") - held)
