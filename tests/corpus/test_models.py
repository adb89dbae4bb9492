"""Real models, from the folder that CORPUS names. X.expected.* holds the right values for X.*."""

import os
from pathlib import Path

import pytest

from support import assert_identical, fx, load, read_safetensors

MODELS = Path(os.environ["FX_CORPUS"], "models")


def expected(path):
    return read_safetensors(path.with_suffix(".expected.safetensors"))


@pytest.mark.parametrize("name", ["kc", "none"])
def test_the_fashion_workspaces(name):
    workspace = MODELS / "fashion" / name
    got = load("best", "-p", workspace / "plan/plan.yaml", "--strict")
    assert_identical(got, expected(workspace / "save/best.pbuf"))


@pytest.mark.parametrize(
    "name",
    [
        "fashion/none/save/best",
        "fashion/none/save/init",
        "edge/none",
        "edge/none-special",
        "native/keras3",
    ],
)
def test_none_gives_the_same_bytes_back(name):
    source = MODELS / f"{name}.pbuf"
    fx("model", "pack", "-i", source, "-o", "out.pbuf", "--pipeline", "none")
    assert Path("out.pbuf").read_bytes() == source.read_bytes()
