"""A server with moments and a residual is killed at each write and rename, and runs again."""

import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path

from support import FX, fx, gaussian, load, write_safetensors

COMMAND = (
    "model aggregate site-1 site-2 --base @last --pipeline quantize:bits=1 --residual run/lost "
    "--optimizer adam --state run/state -o run/down.pbuf --force"
)


def train(round):
    start = load("@last")["w"]
    for site in (1, 2):
        write_safetensors(f"site-{site}", {"w": start + gaussian(32, 64, seed=10 * round + site)})


def outcome():
    return [Path("run", name).read_bytes() for name in ("state", "lost", "down.pbuf")]


def test_the_same_command_again_is_the_whole_recovery():
    os.mkdir("run")
    fx("history", "add", write_safetensors("first", {"w": gaussian(32, 64)}))
    train(1)
    fx(*COMMAND.split())
    fx("history", "add", "run/down.pbuf")
    shutil.copytree("run", "before")
    train(2)
    fx(*COMMAND.split())
    right = outcome()

    for number in itertools.count(1):
        shutil.rmtree("run")
        shutil.copytree("before", "run")
        env = {**os.environ, "FAULT": f"write {number} {int(signal.SIGKILL)}"}
        run = subprocess.run([FX + "-faulty", *COMMAND.split()], env=env, capture_output=True)
        assert run.returncode in (0, -signal.SIGKILL), run.stderr
        fx(*COMMAND.split())
        assert outcome() == right, f"killed at call {number}"
        if run.returncode == 0:
            break
    assert number > 5
