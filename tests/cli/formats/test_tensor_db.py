"""OpenFL's tensor.db as a model file."""

import pickle
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from support import (
    CHUNK,
    ROOT,
    assert_identical,
    files_here,
    fx,
    fx_json,
    gaussian,
    load,
    refused,
    small_model,
    tensor_db,
    with_little_memory,
)
from support.tensor_db import PATH, connect, end_round


def one_round(start, result, **options):
    with closing(connect()) as db:
        end_round(db, 0, start, result, **options)
        db.commit()


def run_sql(script):
    with closing(sqlite3.connect(PATH)) as db:
        db.executescript(script)


def inspect(name=PATH, *options):
    return fx_json("model", "inspect", name, "--json", *options)


def test_the_final_round_is_the_default_and_any_other_can_be_chosen():
    tensor_db.write()
    assert inspect()["round"] == 3
    assert_identical(load(PATH), small_model(3))
    for number in range(4):
        assert inspect(PATH, "--select", number)["round"] == number
        assert_identical(load(f"{PATH}@{number}"), small_model(number))
    fx("model", "diff", PATH, f"{PATH}@3")
    fx("model", "diff", PATH, f"{PATH}@2", status=1)
    assert "Added round 3" in fx("history", "add", PATH).stdout
    assert_identical(load("@3"), small_model(3))
    with PATH.open("rb") as file:
        assert fx_json("model", "inspect", "-", "--json", stdin=file)["round"] == 3


@pytest.mark.parametrize("choice", ["0", "4", "8", "-1", "best", "2x", "9" * 30])
def test_an_unknown_round_lists_those_held(choice):
    tensor_db.write([2, 3, 5, 6])
    if choice == "4":
        run_sql("DELETE FROM next_round_tensors")
    held = "2 to 3, 5 to 6" if choice == "4" else "2 to 3, 5 to 7"
    refused("model", "inspect", PATH, f"--select={choice}", saying=held)


def test_only_a_database_has_rounds_and_a_file_keeps_its_name():
    np.savez("m.npz", **small_model())
    refused("model", "inspect", "m.npz@1", saying="no rounds to choose from")
    odd = tensor_db.write(path="a?b%41#c.db@1")
    assert inspect(odd)["round"] == 3


def test_the_result_has_the_tensors_of_the_protos_in_their_order():
    result = {"__opt_state_0": gaussian(5), **dict(reversed(small_model(1).items()))}
    one_round(small_model(), result)
    got = load(PATH)
    assert list(got) == list(small_model())
    assert_identical(got, small_model(1))
    assert "1 more tensor," in fx("model", "inspect", PATH).stdout


def test_a_tensor_that_no_site_sent_is_not_dropped_silently():
    one_round({**small_model(), "mask": gaussian(3)}, small_model(1))
    refused("model", "save", "-i", PATH, "-o", "m.npz", saying=["'mask'", "no site sent it"])
    assert_identical(load(PATH, "--exclude", "mask"), small_model(1))


def test_a_round_saved_twice_and_a_stale_result():
    with closing(connect()) as db:
        for number in (0, 1, 1):
            end_round(db, number, small_model(number), small_model(7))
            db.commit()
    run_sql("UPDATE next_round_tensors SET round = 1")
    assert_identical(load(PATH), small_model(1))


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_arrays_of_every_form(protocol):
    model = {
        "long": gaussian(CHUNK + 5),
        "fortran": np.asfortranarray(gaussian(40, 30)),
        "big": gaussian(100).astype(">f8"),
        "none": gaussian(0, 3),
        "counter": np.array(7.0),
        "scalar": np.int64(3),
        **{f"edge{n}": np.arange(n).astype("u1") for n in (255, 256, *range(8000, 8200, 20))},
    }
    one_round(model, model, protocol=protocol)
    want = {name: np.array(a, a.dtype.newbyteorder("<"), order="C") for name, a in model.items()}
    assert_identical(load(PATH), want)


def test_a_tensor_is_never_held_in_memory():
    one_round({"w": gaussian(1)}, {"w": np.zeros(80 << 20, "u1")})
    fx("model", "hash", PATH, "--threads", 1, **with_little_memory(64))


class Command:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.parametrize(
    ("blob", "saying"),
    [
        (pickle.dumps(Command()), "other than an array"),
        (pickle.dumps(np.array(["text"])), "not a plain number"),
        (pickle.dumps(gaussian(500))[:-200], "cut short"),
        (pickle.dumps(gaussian(500), 2), "plain bytes"),
        (pickle.dumps(gaussian(99)).replace(b"Kc\x85", b"Kd\x85"), "its shape [100] needs 400"),
        (b"N" * 9000 + b".", "limit of 8192 bytes"),
        (b"", "cut short"),
    ],
    ids=range(7),
)
def test_bad_pickles(blob, saying):
    one_round({"w": gaussian(1)}, {"w": blob})
    refused("model", "save", "-i", PATH, "-o", "m.npz", saying=["'w'", saying])


ENDLESS = """WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n)
    SELECT i AS rowid, 0 AS round, 'w' AS tensor_name, '' AS origin FROM n"""
COMPUTED = "(round, origin, nparray, tensor_name AS (hex(zeroblob(900000000))))"


@pytest.mark.parametrize(
    ("script", "saying"),
    [
        ("DROP TABLE tensors", "not OpenFL's tensor.db"),
        (f"DROP TABLE tensors; CREATE VIEW tensors AS {ENDLESS}", "not OpenFL's tensor.db"),
        ("DROP TABLE tensors; CREATE VIRTUAL TABLE tensors USING fts5(round)", "no such module"),
        (f"DROP TABLE tensors; CREATE TABLE tensors {COMPUTED}", "too many arguments"),
        ("UPDATE tensors SET round = 'x'", "row 1 of 'tensors' is malformed"),
        ("UPDATE tensors SET round = 1 << 40", "malformed"),
        ("UPDATE tensors SET round = 9 - round", "out of order"),
        ("UPDATE tensors SET tensor_name = hex(zeroblob(9000))", "too big"),
        ("UPDATE next_round_tensors SET nparray = 1", "integer"),
        ("DELETE FROM tensors", "no round has ended yet"),
    ],
    ids=range(10),
)
def test_crafted_databases(script, saying):
    tensor_db.write()
    run_sql(script)
    refused("model", "inspect", PATH, saying=saying)


@pytest.mark.parametrize("lost", [1, 4096, 20000])
def test_a_file_cut_short(lost):
    PATH.write_bytes(tensor_db.write().read_bytes()[:-lost])
    refused("model", "inspect", PATH, saying="damaged or incomplete")


def test_nothing_is_left_behind():
    tensor_db.write()
    before = files_here()
    fx("model", "hash", PATH, env={"TMPDIR": "."})
    assert files_here() == before


def test_a_writer_that_never_waits_never_fails_and_rounds_are_never_mixed():
    def model_of(number):
        return {f"w{i}": np.full(3000, number, "f4") for i in range(8)}

    def aggregate():
        with closing(connect(timeout=0)) as db:
            db.execute("PRAGMA cache_size = 5")  # So that it writes long before it commits.
            while not done.wait(0.01):
                end_round(db, len(ended), model_of(len(ended)), model_of(len(ended) + 1))
                db.commit()
                ended.append(True)

    tensor_db.write([0], model_of)
    done, ended, seen = threading.Event(), [True], set()
    writer = threading.Thread(target=aggregate)
    writer.start()
    try:
        while len(seen) < 15 and writer.is_alive():
            got = load(PATH)
            assert_identical(got, model_of(got["w0"][0]))
            seen.add(got["w0"][0])
        assert writer.is_alive()
    finally:
        done.set()
        writer.join()


def test_a_write_that_was_cut_off_is_refused_with_a_step_that_works():
    tensor_db.write()
    crash = """if True:
        import os
        from support import small_model, tensor_db
        db = tensor_db.connect()
        db.execute("PRAGMA cache_size = 1")
        tensor_db.end_round(db, 3, small_model(3), small_model(4))
        os._exit(0)"""
    path = f"import sys; sys.path.insert(0, {str(ROOT / 'tests')!r})\n"
    subprocess.run([sys.executable, "-c", path + crash], check=True)
    Path("link.db").symlink_to(PATH)
    said = refused("model", "inspect", "link.db", saying="stopped in the middle").stderr
    step = said[said.index("python3 -c") :].replace("FILE", str(PATH))
    subprocess.run(step, shell=True, check=True)
    assert_identical(load(PATH), small_model(3))
