"""A real round of training, stored exactly against the one before it."""

import os
from pathlib import Path

import pytest

from support import assert_identical, fx, load, read_safetensors

ROUNDS = Path(os.environ["FX_CORPUS"], "models/rounds")


@pytest.mark.parametrize(("dtype", "share"), [("float32", 0.68), ("bfloat16", 0.385)])
def test_a_round_given_the_last(dtype, share):
    old, new, packed = Path("11.safetensors"), Path("12.safetensors"), Path("step.pbuf")
    for path in (old, new):
        fx("model", "save", "-i", ROUNDS / f"round-{path}", "-o", path, "--dtype", dtype)
    fx("model", "pack", "-i", new, "--base", old, "-o", packed, "--pipeline", "zstd")
    assert packed.stat().st_size <= share * new.stat().st_size
    assert_identical(load(packed, "--base", old), read_safetensors(new))
