"""minisign accepts what fx signs, and fx what minisign signs."""

import subprocess
from pathlib import Path

import pytest

from support import CHUNK, fingerprint_of, flipped, fx, fx_json, gaussian, history, pack, refused


def minisign(*args, status=0):
    result = subprocess.run(
        ["minisign", *map(str, args)], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert result.returncode == status, result.stderr
    return result


@pytest.fixture
def model(own_folder):
    return pack({"w": gaussian(CHUNK + 9)}, "none", "--round", 3)


def test_minisign_checks_what_fx_signed(model):
    fx("key", "generate", "-o", "key", "--sign")
    fx("model", "sign", model, "--sign-key", "key")
    fingerprint = fingerprint_of(model)
    said = minisign("-V", "-H", "-m", model, "-p", "key.pub").stdout
    assert f"Trusted comment: fx model fingerprint={fingerprint} round=3\n" in said
    model.write_bytes(model.read_bytes() + b"\0")
    minisign("-V", "-m", model, "-p", "key.pub", status=1)


def test_fx_checks_what_minisign_signed(model):
    minisign("-G", "-W", "-s", "key", "-p", "key.pub")
    minisign("-S", "-s", "key", "-m", model, "-t", "approved for round=9")
    verify = ("model", "verify", model, "--signer", "key.pub")
    got = fx_json(*verify, "--json")["signature"]
    assert (got["comment"], got["round"]) == ("approved for round=9", None)
    shown = Path("key.pub").read_text().splitlines()[0].split()[-1]
    assert int(got["key_id"], 16) == int(shown, 16)

    refused("model", "sign", model, "--sign-key", "key", saying="only the public ones")
    model.write_bytes(model.read_bytes() + b"\0")
    refused(*verify, saying="altered or replaced")
    minisign("-S", "-l", "-s", "key", "-m", model)
    refused(*verify, saying="legacy")


def test_minisign_checks_a_history_as_it_was_signed():
    fx("key", "generate", "-o", "key", "--sign")
    history.add(0)
    fx("history", "sign", "--sign-key", "key")
    minisign("-V", "-p", "key.pub", "-m", history.LOG)
    signed = history.LOG.read_bytes()
    history.add(1)
    for content, status in (signed, 0), (flipped(signed, 50), 1):
        Path("then.txt").write_bytes(content)
        signature = f"{history.LOG}.minisig"
        minisign("-V", "-p", "key.pub", "-m", "then.txt", "-x", signature, status=status)


def test_fx_checks_a_history_that_minisign_signed():
    history.add(0)
    minisign("-G", "-W", "-p", "key.pub", "-s", "key")
    minisign("-S", "-s", "key", "-m", history.LOG)
    assert history.verify("--signer", "key.pub", "--strict")["signer"] == "key.pub"
