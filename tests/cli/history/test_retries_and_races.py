"""A history whose writer was killed, or is at work while another command reads."""

import fcntl
import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import FX, assert_identical, fx, load, new_key, write_plan, write_safetensors
from support.history import FOLDER, LOG, add, entries, model_of, verify

ENCRYPTED = "{template: encrypted, settings: {key_file: model.key}}"
ADD = ["history", "add", "next.safetensors", "--metric", "loss=1"]


@pytest.fixture(params=[None, ENCRYPTED], ids=["plain", "encrypted"])
def added(request, own_folder):
    """Two rounds. Returns the size of the log before the second."""
    write_plan(request.param)
    new_key()
    add(0)
    size = LOG.stat().st_size
    write_safetensors("next.safetensors", model_of(1))
    fx(*ADD)
    return size


@pytest.mark.parametrize("killed", ["in the file", "before the line", "in the line", "at the end"])
def test_a_retry_stores_the_model_once(added, killed):
    names = sorted(os.listdir(FOLDER))
    if killed != "at the end":
        os.truncate(LOG, added + 50 * (killed == "in the line"))
    if killed == "in the file":
        (FOLDER / names[1]).rename(FOLDER / f".{names[1]}.77-0.tmp")
    fx(*ADD)
    assert [entry.get("round") for entry in entries()] == ["0", "1"]
    assert sorted(os.listdir(FOLDER)) == names
    verify("--strict")
    assert_identical(load("@1"), model_of(1))


def test_the_same_model_with_another_score_is_the_next_round(added):
    fx(*ADD[:-1], "loss=2")
    assert [entry["metric.loss"] for entry in entries()[1:]] == ["1", "2"]
    assert entries()[-1]["round"] == "2"


@contextmanager
def started(*args):
    with subprocess.Popen([FX, *args], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_verify_waits_for_a_writer(added):
    whole = LOG.read_bytes()
    lock = os.open(FOLDER, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    LOG.write_bytes(whole[: added + 50])
    with started("history", "verify", "--strict") as reader:
        while reader.poll() is None and f" {reader.pid} " not in Path("/proc/locks").read_text():
            time.sleep(0.005)
        LOG.write_bytes(whole)
        os.close(lock)
        assert reader.wait() == 0


def test_a_round_that_is_pruned_during_verify_is_not_lost():
    key = Path(new_key()).read_bytes()
    for number in range(3):
        model = {f"other{number}": model_of(number)["secret.weight"]}
        fx("history", "add", write_safetensors(f"{number}.safetensors", model))
    # The key is read after the log, and before the rounds.
    os.mkfifo("slow.key", 0o600)
    with started("history", "verify", "--strict", "--key-file", "slow.key") as reader:
        with open("slow.key", "wb") as pipe:
            fx("history", "prune", "--keep", 1)
            pipe.write(key)
        assert reader.wait() == 0
        assert "ok (1 round)" in reader.stdout.read()
