"""A run of OpenFL's own classes: its result is in tensor.db, and it restarts where fx says."""

import pickle
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from support import FX, assert_identical, fx, load, proto
from support.parties import RELEASE, federate, prepare, traffic

DATABASE = Path("local_state/tensor.db")

pytestmark = pytest.mark.skipif(RELEASE < (1, 8), reason="OpenFL has a tensor.db from 1.8 on")


def share_the_optimizer(plan):
    plan["aggregator"]["settings"]["rounds_to_train"] = 2
    plan["collaborator"]["settings"]["opt_treatment"] = "CONTINUE_GLOBAL"


def saved(name):
    """The round and the tensors of a proto, read without fx."""
    tensors = proto.read(Path(f"save/{name}.pbuf")).tensors
    return tensors[0].round_number, [(tensor.name, tensor.data_bytes) for tensor in tensors]


def as_saved(number, model):
    return number, [(name, array.tobytes()) for name, array in model.items()]


def restart(env):
    """The rounds that the sites work on."""
    Path("traffic.jsonl").unlink()
    federate(env, afresh=False)
    return {each["round"] for each in traffic() if each["way"] == "up"}


def test_the_result_is_saved_and_the_run_goes_on_and_back():
    env = prepare("none", share_the_optimizer)
    with subprocess.Popen([FX, "history", "watch"]) as watch:
        try:
            federate(env)
        finally:
            watch.terminate()

    with closing(sqlite3.connect(DATABASE)) as db:
        rows = db.execute("SELECT tensor_name, nparray FROM next_round_tensors").fetchall()
    stored = {name: pickle.loads(blob) for name, blob in rows}
    assert "w1.moment" in stored
    fx("model", "save", "-i", DATABASE, "-o", "final.npz")
    final, second = dict(np.load("final.npz")), load(f"{DATABASE}@1")
    assert_identical(final, {name: stored[name] for name in load("init")})
    assert_identical(load("@2"), final)
    assert saved("init") == as_saved(0, load(f"{DATABASE}@0"))
    assert saved("last") == as_saved(1, second)
    assert "stale-database" not in fx("plan", "validate", status=None).stdout

    fx("plan", "set", "aggregator.settings.rounds_to_train", 3)
    assert restart(env) == {2}
    assert saved("last") == as_saved(2, final)
    assert_identical(dict(np.load("held-site-a.npz")), final)

    fx("workspace", "resume", "--from", "@1")
    assert restart(env) == {1, 2}
    assert_identical(load(f"{DATABASE}@1"), second)
