"""The files in tests/data/v2 and v3 always open, and work goes on from them."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support import (
    DATA,
    assert_identical,
    fx,
    fx_json,
    history,
    load,
    proto,
    read_safetensors,
    snr_db,
)
from support.decoder import Compact, decode, fingerprint
from support.decoder.reader import Reader
from support.decoder.tensor import NEWEST_VERSION, QUANTIZE, ZSTD, read_recipe

FINGERPRINTS = json.loads((DATA / "v2/fingerprints.json").read_text())
FORMS_BASE = "forms/base.pbuf"
FACTORS = DATA / "v3/factors.pbuf"
OPEN = ["--base", "old.safetensors", "--key-file", "shared.key"]


@pytest.fixture(autouse=True)
def in_a_copy(own_folder):
    shutil.copytree(DATA / "v2", ".", dirs_exist_ok=True)
    os.chmod("shared.key", 0o600)


def path_of(name):
    kept = Path("save/history")
    return (
        kept / history.entries(kept / "log.txt")[int(name[1:])]["file"] if name[0] == "@" else name
    )


def test_every_file_has_a_fingerprint():
    kept = {*Path().rglob("*.pbuf"), Path("residual"), Path("optimizer-state")}
    assert kept == {Path(path_of(name)) for name in FINGERPRINTS}


def test_every_new_version_form_and_flag_is_kept():
    chunks = {}
    for path in [
        "exact-difference.pbuf",
        FACTORS,
        *set(Path().glob("forms/*")) - {Path(FORMS_BASE)},
    ]:
        file = Compact(proto.read(path).tensors)
        (stage,) = read_recipe(Reader(file.recipe))
        stored = [chunk for part in file.parts for chunk in part.chunks.values()]
        chunks.setdefault((stage.id, stage.version), []).extend(stored)
    assert set(chunks) == {
        (stage, version)
        for stage, newest in NEWEST_VERSION.items()
        for version in range(2, newest + 1)
    }
    assert {chunk[0] for chunk in chunks[QUANTIZE, 3]} == {8}
    assert {chunk[0] for chunk in chunks[ZSTD, 2]} >= {4, 5, 6}
    assert {chunk[0] for chunk in chunks[QUANTIZE, 2]} >= {0, 3, 4, 5, 6}
    flags = [chunk[1] for chunk in chunks[QUANTIZE, 2] if chunk[0] == 3]
    assert all(any(each & flag for each in flags) for flag in (1, 2, 4, 8, 16))


@pytest.mark.parametrize("cpu", ["", "portable"])
@pytest.mark.parametrize("name", FINGERPRINTS)
def test_fx_opens(name, cpu, monkeypatch):
    monkeypatch.setenv("FX_CPU", cpu)
    assert fingerprint(load(name, "--base", FORMS_BASE, *OPEN)) == FINGERPRINTS[name]


def test_fx_gives_each_the_fingerprint_that_it_had():
    printed = fx("model", "hash", *FINGERPRINTS, "--base", FORMS_BASE, *OPEN).stdout
    assert printed.split()[::2] == list(FINGERPRINTS.values())


@pytest.mark.parametrize("name", FINGERPRINTS)
def test_the_manual_suffices_to_open(name):
    base = decode(FORMS_BASE) if name.startswith("forms/") else read_safetensors("old.safetensors")
    assert fingerprint(decode(path_of(name), "shared.key", base=base)) == FINGERPRINTS[name]


def test_factors_give_the_values_that_they_gave():
    base, wanted = DATA / "v3/base.pbuf", (DATA / "v3/fingerprint.txt").read_text().strip()
    assert fingerprint(load(FACTORS, "--base", base)) == wanted
    assert fingerprint(decode(FACTORS, base=decode(base))) == wanted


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
    assert "step 2," in fx(*command.split(), "--state", "optimizer-state").stdout
    fx("history", "verify", "--signer", "signing.key.pub", "--strict", "--key-file", "shared.key")
    fx("history", "add", "b.safetensors", "--round", 3, "--key-file", "shared.key")
    fx("model", "diff", "@3", "b.safetensors", "--key-file", "shared.key")
