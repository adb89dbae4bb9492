"""Format version 1 is frozen: these files must open in every release, with these values."""

import hashlib
import json

import numpy as np
import pytest

from support import (
    CHUNK,
    DATA,
    assert_identical,
    dtype_name,
    fx,
    fx_json,
    gaussian,
    load,
    pack,
    read_safetensors,
)
from support.decoder import decode
from support.keys import key_if_needed

FOLDER = DATA / "v1"
DIGESTS = json.loads((FOLDER / "values.json").read_text())
PASSPHRASE = "version one"


def digest(tensors):
    """Of the names, dtypes, shapes and bits."""
    total = hashlib.sha256()
    for name, array in sorted(tensors.items()):
        total.update(f"{name} {dtype_name(array.dtype)} {array.shape}".encode() + array.tobytes())
    return total.hexdigest()


def key_for(name):
    return FOLDER / ("private.key" if "recipients" in name else "shared.key")


def test_no_file_is_missing():
    assert sorted(DIGESTS) == sorted(path.name for path in FOLDER.glob("*.pbuf"))
    exact = digest(read_safetensors(FOLDER / "exact.safetensors"))
    assert [DIGESTS[f"good-{n}.pbuf"] for n in ("zstd", "encrypted", "recipients")] == [exact] * 3


@pytest.mark.parametrize("cpu", ["", "portable"])
@pytest.mark.parametrize("name", DIGESTS)
def test_fx_opens(name, cpu, monkeypatch):
    monkeypatch.setenv("FX_CPU", cpu)
    assert digest(load(FOLDER / name, "--key-file", key_for(name))) == DIGESTS[name]
    assert fx_json("model", "inspect", FOLDER / name, "--json")["round"] == 7


def test_the_passphrase_opens(monkeypatch):
    monkeypatch.setenv("FX_PASSPHRASE", PASSPHRASE)
    assert digest(load(FOLDER / "good-recipients.pbuf")) == DIGESTS["good-recipients.pbuf"]


@pytest.mark.parametrize("name", DIGESTS)
def test_the_manual_suffices_to_open(name):
    assert digest(decode(FOLDER / name, key_for(name))) == DIGESTS[name]


@pytest.mark.parametrize(
    "spec",
    [
        "zstd",
        "quantize:bits=1.5",
        "quantize:bits=16,unbiased",
        "quantize:max_error=1e-8+zstd+encrypted",
    ],
)
def test_what_is_written_today_follows_the_manual(spec):
    tensors = {
        **read_safetensors(FOLDER / "exact.safetensors"),
        "long": gaussian(CHUNK + 4096),
        "complex": gaussian(3000).view(np.complex64),
    }
    key = FOLDER / "shared.key"
    path = pack(tensors, spec, *key_if_needed(spec, key))
    assert_identical(decode(path, key), load(path, "--key-file", key))


@pytest.mark.parametrize("name", ["good-quantize-3.pbuf", "good-quantize-bound.pbuf"])
def test_old_chunks_are_carried_into_a_new_file_unchanged(name):
    fx("model", "pack", "-i", FOLDER / name, "-o", "new.pbuf", "--pipeline", "quantize+zstd")
    assert digest(load("new.pbuf")) == digest(decode("new.pbuf")) == DIGESTS[name]
