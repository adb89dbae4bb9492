"""The commands of fx-tutorial(7) work, and do what it says."""

import os
import re
import subprocess
from pathlib import Path

from support import FX, ROOT


def test_the_tutorial():
    Path("plans").symlink_to(ROOT / "plans")
    lines = re.findall(r"^    [$>] (.*)", (ROOT / "man/fx-tutorial.7.md").read_text(), re.M)
    path = f"{Path(FX).parent}:{os.environ['PATH']}"
    result = subprocess.run(
        ["sh", "-ec", "\n".join(lines)],
        env={**os.environ, "PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0 and "fx: warning" not in result.stderr, result.stderr

    model, last_round = (line.split()[0] for line in result.stdout.splitlines()[-2:])
    assert model == last_round
    whole = Path("exchange/final.safetensors").stat().st_size
    sent = [file.stat().st_size for file in Path("exchange").glob("[nsd]*-?.pbuf")]
    assert len(sent) == 9 and max(sent) < whole / 25
