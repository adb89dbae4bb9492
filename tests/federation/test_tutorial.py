"""The tutorial's OpenFL steps, as it words them, in a venv with only the wheel and OpenFL 1.9."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
from federation.src.fashion import examples
from federation.src.taskrunner import first_model, forward

from support import ROOT, assert_identical, fx, read_safetensors
from support.parties import HERE, RELEASE, Parties, environment, free_port, later_traffic

__test__ = RELEASE == (1, 9)  # The parties have a venv of their own, so once is enough.


def steps():
    text = (ROOT / "man/fx-tutorial.7.md").read_text()
    section = text.split("# THE SAME IN OPENFL\n")[1].split("\n# ")[0]
    for line in re.findall(r"^    (.+)", section, re.MULTILINE):
        for step in line.replace("$ fx ", "fx-pipelines ").split(" && "):
            yield step.split()


def test_the_tutorial():
    env = environment(os.environ["FX_FRESH_VENV"])
    Path("study").mkdir()
    os.chdir("study")
    np.savez("model.npz", **first_model())
    fx("model", "save", "-i", "model.npz", "-o", "model.pt")

    with Parties(env) as parties:
        for step in steps():
            if step[0] == "cd":
                os.chdir(step[1])
                shutil.copytree(HERE / "src", "src", dirs_exist_ok=True)
                fx("plan", "set", "network.settings.agg_port", free_port())
            elif step[-1] == "&":
                parties.run(step[-2], step[:-1])
            elif step == ["wait"]:
                assert parties.wait() == [0, 0, 0]
            else:
                subprocess.run(step, env=env, check=True)

    final = read_safetensors("final.safetensors")
    for site in ("site-a", "site-b"):
        assert_identical(final, dict(np.load(f"held-{site}.npz")))
    images, labels = examples("t10k")
    accuracy = (forward(final, images.reshape(-1, 784))[1].argmax(1) == labels).mean()
    size = sum(array.nbytes for array in final.values())
    ratios = [size / max(later_traffic(way)) for way in ("up", "down")]
    print("accuracy", accuracy, "and the model's size over the traffic, up and down", ratios)
    assert accuracy > 0.78 and min(ratios) >= 24
    assert not list(Path().rglob("tensor.db*"))
