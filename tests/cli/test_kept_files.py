"""The files in tests/data/v2 always open, and work goes on from them."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support import DATA, assert_identical, fx, fx_json, load, read_safetensors, snr_db

FINGERPRINTS = json.loads((DATA / "v2/fingerprints.json").read_text())
OPEN = ["--base", "old.safetensors", "--key-file", "shared.key"]


@pytest.fixture(autouse=True)
def in_a_copy(own_folder):
    shutil.copytree(DATA / "v2", ".", dirs_exist_ok=True)
    os.chmod("shared.key", 0o600)


@pytest.mark.parametrize("name", FINGERPRINTS)
def test_each_has_the_values_that_it_had(name):
    assert fx_json("model", "hash", name, "--json", *OPEN)["fingerprint"] == FINGERPRINTS[name]


def test_the_values_are_those_that_were_packed():
    new = read_safetensors("new.safetensors")
    assert_identical(load("exact-difference.pbuf", *OPEN), new)
    assert snr_db(new["w"], load("trellis.pbuf")["w"]) > 20
    shown = fx_json("model", "inspect", "lossy-difference.pbuf", "--json", *OPEN)
    assert shown["metadata"] == {"note": "version two"}


def test_work_goes_on():
    before = Path("residual").read_bytes()
    command = (
        "model pack -i stepped.pbuf -o a.pbuf --pipeline quantize+encrypted --residual residual"
    )
    fx(*command.split(), *OPEN)
    assert Path("residual").read_bytes() != before
    command = (
        "model aggregate new.safetensors --base stepped.pbuf -o b.safetensors --optimizer adam"
    )
    fx(*command.split(), "--state", "optimizer-state")
    fx("history", "verify", "--signer", "signing.key.pub", "--strict", "--key-file", "shared.key")
    fx("history", "add", "b.safetensors", "--round", 3, "--key-file", "shared.key")
    fx("model", "diff", "@3", "b.safetensors", "--key-file", "shared.key")
