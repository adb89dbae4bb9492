"""Runs the fuzz targets on their seeds, and on each input that ever broke one."""

import os
import subprocess
import sys
from pathlib import Path

from support import DATA, FX, ROOT


def test_seeds_and_regressions():
    env = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
    subprocess.run([sys.executable, ROOT / "tests/fuzz/seeds.py", "seeds"], env=env, check=True)
    folders = [path for path in Path("seeds").iterdir() if path.name != "work"]
    assert len(folders) == 10
    for folder in [*folders, *DATA.glob("fuzz/*")]:
        replay = [Path(FX).parent / "fuzz-replay", *folder.iterdir()]
        subprocess.run(replay, env={**env, "FX_FUZZ_TARGET": folder.name}, check=True)
