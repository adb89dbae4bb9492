"""Writes a tensor.db as OpenFL's aggregator does, with Python's own sqlite3 and pickle."""

import pickle
import sqlite3
from contextlib import closing
from pathlib import Path

from support import small_model

PATH = Path("local_state/tensor.db")
COLUMNS = """(id INTEGER PRIMARY KEY AUTOINCREMENT, tensor_name TEXT NOT NULL, origin TEXT NOT NULL,
    round INTEGER NOT NULL, report INTEGER NOT NULL, tags TEXT, nparray BLOB NOT NULL)"""


def connect(path=PATH, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    db = sqlite3.connect(path, **options)
    db.execute("PRAGMA synchronous = OFF")
    for table in ("tensors", "next_round_tensors"):
        db.execute(f"CREATE TABLE IF NOT EXISTS {table} {COLUMNS}")
    return db


def end_round(db, number, start, result, origin="aggregator_plan.yaml_00000000", protocol=4):
    """Leaves the transaction open. A value that is bytes is taken to be a pickle."""
    db.execute("BEGIN")
    db.execute("DROP TABLE next_round_tensors")
    db.execute(f"CREATE TABLE next_round_tensors {COLUMNS}")
    for table, at, model in ("tensors", number, start), ("next_round_tensors", number + 1, result):
        for name, value in model.items():
            blob = value if isinstance(value, bytes) else pickle.dumps(value, protocol)
            row = name, origin, at, '["model"]', blob
            db.execute(f"INSERT INTO {table} VALUES (NULL, ?, ?, ?, 0, ?, ?)", row)


def write(rounds=range(3), model_of=small_model, path=PATH, **options):
    """The database after those rounds have ended."""
    with closing(connect(path)) as db:
        for number in rounds:
            end_round(db, number, model_of(number), model_of(number + 1), **options)
            db.commit()
    return Path(path)
