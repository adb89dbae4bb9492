"""Runs commands as a user's shell would, without the settings of the tests."""

import os
import subprocess
from pathlib import Path

from support import FX, ROOT

BUILD = Path(FX).parent


def run(command, **env):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("FX", "MAKE", "PYTHON"))}
    result = subprocess.run(
        command, shell=True, capture_output=True, text=True, env={**inherited, **env}
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def make_here(goal):
    run(f"make -C {ROOT} BUILD={BUILD.relative_to(ROOT)} {goal}")
