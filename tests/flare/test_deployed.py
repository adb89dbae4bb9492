"""The tutorial's FLARE steps, as it words them, in a deployed federation that runs the wheel."""

import json
import re
from pathlib import Path

import numpy as np
from flare import deployment
from flare.job import regression

from support import ROOT, fx, new_key

ROUNDS = 3


def test_the_tutorial_with_cross_site_validation():
    page = (ROOT / "man/fx-tutorial.7.md").read_text()
    section = page.split("# THE SAME IN FLARE\n")[1].split("\n# ")[0]
    lines = re.findall(r"^    (.+)", section.replace("/srv/fx", str(Path.cwd())), re.MULTILINE)
    first = regression.initial()
    np.savez("start.npz", **first)
    new_key()
    fx("model", "save", "-i", "start.npz", "-o", "model.pt")
    for command in (line for line in lines if line.startswith("fx ")):
        fx(*command.split()[1:])

    python = "\n".join(line for line in lines if not line.startswith("fx "))
    relay, _ = deployment.run("regression", ROUNDS, python, cross_site=True)

    local = {
        name: regression.score(np.load(f"{name}.npz")) for name in ("final", *deployment.SITES)
    }
    assert local["final"] < regression.score(first) / 4
    (table,) = Path("result").rglob("cross_val_results.json")
    scores = {name.replace("final", "SRV_final"): {"loss": loss} for name, loss in local.items()}
    assert json.loads(table.read_text()) == dict.fromkeys(deployment.SITES, scores)

    # Validation may begin within the tick of the file's clock.
    trained = Path("final.npz").stat().st_mtime - 0.01
    plain = ROUNDS * len(deployment.SITES) * first["weight"].nbytes
    assert max(relay.between(0, trained, way) for way in ("down", "up")) < plain / 20
    assert not list(Path("exported").rglob("fx_pipelines"))
    assert not [*Path("kits").rglob("fx-*-site-*"), *Path("result").rglob("fx-*")]
    assert "new best validation metric at round 2" in Path("localhost.log").read_text()
