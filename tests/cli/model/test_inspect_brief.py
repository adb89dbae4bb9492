"""inspect --brief, on a folder such as one inherits."""

import json
from pathlib import Path

import numpy as np

from support import fx, gaussian, pack, small_model, write_safetensors


def inherit():
    pack(dict(reversed(small_model(1).items())), "kc", "--round", 7, to="a.pbuf")
    fx("model", "save", "-i", "a.pbuf", "-o", "b.pt", "--dtype", "float16", "--flat")
    np.savez("c.npz", *small_model().values())
    write_safetensors("d.safetensors", {"dense/kernel": gaussian(3, 4), "dense/bias": gaussian(4)})
    Path("notes.txt").write_text("what the last owner remembered")
    return ["a.pbuf", "b.pt", "notes.txt", "c.npz", "d.safetensors"]


def test_a_line_for_each_file_that_can_be_read():
    result = fx("model", "inspect", "--brief", *inherit(), status=1)
    assert [line.split() for line in result.stdout.splitlines()[1:]] == [
        ["a.pbuf", "pbuf", "kc", "7", "3,056", "PyTorch", "A"],
        ["b.pt", "pytorch", "-", "7", "3,056", "PyTorch", "A"],
        ["c.npz", "npz", "-", "-", "3,056", "Flower", "A*"],
        ["d.safetensors", "safetensors", "-", "-", "16", "Keras", "B"],
    ]
    assert "notes.txt" in result.stderr


def test_json():
    lines = fx("model", "inspect", "--brief", "--json", *inherit(), status=1).stdout.splitlines()
    assert [json.loads(line)["architecture"] for line in lines] == ["A", "A", "A", "B"]
