"""Changes the sound plan in tests/data/workspace, and validates it."""

import json
from pathlib import Path

from support import fx

PLAN, COLS, SITES = (Path("plan", name + ".yaml") for name in ("plan", "cols", "data"))
KC = "openfl.pipelines.KCPipeline\n  settings:\n    n_clusters: 6"
GROUP = "percentage: 1.0"
RANDOM = "RandomGroupedAssigner"
ROUNDS = "rounds_to_train: 10"
TRAIN = "    function: train_task\n"
SECRET = "ab" * 32
MODERN = ("delta_updates", "use_delta_updates")


def edit(*changes):
    """Pairs of old and new text, in whichever file has it. An empty old text adds to the plan."""
    for old, new in zip(changes[::2], changes[1::2]):
        path = next(path for path in (PLAN, COLS, SITES) if old in path.read_text())
        text = path.read_text()
        path.write_text(text.replace(old, new, 1) if old else text + new + "\n")


def findings(*options, release="1.7"):
    result = fx(
        "plan",
        "validate",
        "--format",
        "json",
        *(["--openfl", release] if release else []),
        *options,
        status=None,
    )
    found = json.loads(result.stdout)["findings"]
    assert result.returncode == any(finding["severity"] == "error" for finding in found)
    return [finding for finding in found if finding["severity"] != "note"]
