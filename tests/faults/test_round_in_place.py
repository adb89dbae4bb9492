"""A round that replaces its base is killed at each write and rename. Running it again is enough."""

import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support import FX, fx, gaussian, write_safetensors

FIRST = {name: gaussian(2, 100, seed=seed) for seed, name in enumerate("abc")}


def write_sites(round):
    for site in (1, 2):
        noise = gaussian(2, 100, seed=10 * round + site)
        write_safetensors(f"site-{site}", {name: x + noise for name, x in FIRST.items()})


def outcome():
    files = [*Path("run/model").iterdir(), Path("run/state")]
    return {path: path.read_bytes() for path in files if not path.name.startswith(".")}


@pytest.mark.parametrize(
    ("shards", "place"),
    [
        ("", "--base run/model/model.safetensors -o run/model/model.safetensors"),
        ("", "--base run/model --into run/model -o run/model"),
        ("--max-shard-size 1KB", "--base run/model --into run/model -o run/model"),
    ],
    ids=["file", "folder", "shards"],
)
def test_the_same_command_again_is_the_whole_recovery(shards, place):
    os.makedirs("run/model")
    Path("run/model/config.json").write_text("{}")
    write_safetensors("first", FIRST)
    fx(*f"model save -i first -o run/model/model.safetensors {shards}".split())
    command = f"model aggregate site-1 site-2 {place} --force --optimizer adam --state run/state"
    write_sites(1)
    fx(*command.split())
    shutil.copytree("run", "before")
    write_sites(2)
    fx(*command.split())
    right = outcome()

    for number in itertools.count(1):
        shutil.rmtree("run")
        shutil.copytree("before", "run")
        env = {**os.environ, "FAULT": f"write {number} {int(signal.SIGKILL)}"}
        run = subprocess.run([FX + "-faulty", *command.split()], env=env, capture_output=True)
        assert run.returncode in (0, -signal.SIGKILL), run.stderr
        assert "step 2" in fx(*command.split()).stdout
        assert outcome() == right, f"killed at call {number}"
        if run.returncode == 0:
            break
    assert number > 5
