"""The commands of fx-tutorial(7) work, and do what it says."""

import os
import re
import subprocess
import textwrap
from pathlib import Path

from support import FX, ROOT


def test_the_tutorial():
    Path("plans").symlink_to(ROOT / "plans")
    page = (ROOT / "man/fx-tutorial.7.md").read_text()
    lines = re.findall(r"^    [$>] (.*)", page, re.M)
    path = f"{Path(FX).parent}:{os.environ['PATH']}"
    result = subprocess.run(
        ["sh", "-ec", "\n".join(lines)],
        env={**os.environ, "PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    (warning,) = re.findall("fx: warning.*", result.stderr)  # The auditor lacks the key.
    assert "were not checked" in warning
    shown = re.findall(r"^    \$ .*\n((?:    [^$>].*\n)+)", page, re.M)
    assert shown and all(textwrap.dedent(output) in result.stdout for output in shown)

    model, last_round = (line.split()[0] for line in result.stdout.splitlines()[-2:])
    assert model == last_round
    whole = Path("build/tutorial/server/final.safetensors").stat().st_size
    sent = [file.stat().st_size for file in Path("build/tutorial/post").iterdir()]
    assert len(sent) == 3 and max(sent) < whole / 25
