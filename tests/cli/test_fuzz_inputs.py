"""Runs the fuzz targets on their seeds, and on the inputs kept in tests/data/fuzz."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import DATA, FX, ROOT

TARGETS = re.findall(r'\{"(\w+)", fuzz_\w+\}', (ROOT / "tests/fuzz/fuzz.c").read_text())


def replay(folder):
    inputs = sorted(folder.glob("*"))
    assert inputs, f"{folder} has no inputs"
    env = {**os.environ, "FX_FUZZ_TARGET": folder.name}
    subprocess.run([Path(FX).parent / "fuzz-replay", *inputs], env=env, check=True)


def test_seeds():
    env = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
    subprocess.run([sys.executable, ROOT / "tests/fuzz/seeds.py", "seeds"], env=env, check=True)
    folders = [path for path in Path("seeds").iterdir() if path.name != "work"]
    assert len(folders) == len(TARGETS)
    for folder in folders:
        replay(folder)


@pytest.mark.parametrize("target", TARGETS)
def test_kept_inputs(target):
    replay(DATA / "fuzz" / target)


def test_kept_inputs_are_the_generators_and_cover_the_targets():
    assert {path.name for path in (DATA / "fuzz").iterdir() if path.is_dir()} == set(TARGETS)
    subprocess.run([sys.executable, DATA / "fuzz/generate.py", "made"], check=True)
    assert {path.name for path in Path("made").iterdir()} == set(TARGETS)
    for path in Path("made").glob("*/*"):
        assert path.read_bytes() == (DATA / "fuzz" / path.relative_to("made")).read_bytes(), path
