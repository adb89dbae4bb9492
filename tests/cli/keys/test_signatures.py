"""Signing keys, `model sign` and `verify --signer`. PyNaCl is the second opinion here, and
minisign itself is in tests/interop."""

import base64
import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest
from nacl.signing import SigningKey, VerifyKey

from support import (
    EXAMPLE,
    fingerprint_of,
    flipped,
    fx,
    fx_json,
    gaussian,
    new_key,
    pack,
    refused,
    write_safetensors,
)
from support.keys import key_if_needed

SIGN, SIGNER = ("--sign-key", "signing"), ("--signer", "signing.pub")
MODEL = {"w": gaussian(300), "b": gaussian(7, seed=1)}
NEXT = {**MODEL, "b": gaussian(7, seed=2)}


@pytest.fixture(autouse=True)
def signing_key(own_folder):
    fx("key", "generate", "-o", "signing", "--sign")


def signed(path, *options):
    fx("model", "sign", path, *SIGN, *options)
    return Path(f"{path}.minisig")


def verdict(path, *options):
    return fx_json("model", "verify", path, *SIGNER, "--json", *options)["signature"]


def resign_comment(signature, comment):
    """As the key's owner could, with another program."""
    seed = base64.urlsafe_b64decode(Path("signing").read_text().strip().split(":")[2] + "=")
    lines = signature.read_text().splitlines()
    tied = SigningKey(seed).sign(base64.b64decode(lines[1])[10:] + comment.encode()).signature
    lines[2:] = [f"trusted comment: {comment}", base64.b64encode(tied).decode()]
    signature.write_text("\n".join(lines) + "\n")


def test_the_files_are_as_the_manual_says():
    model = pack(MODEL, "zstd", "--round", 4)
    _, first, comment, second = signed(model).read_bytes().splitlines()
    public = base64.b64decode(Path("signing.pub").read_text().splitlines()[1])
    first, comment = base64.b64decode(first), comment.removeprefix(b"trusted comment: ")
    assert (public[:2], first[:2], first[2:10]) == (b"Ed", b"ED", public[2:10])
    VerifyKey(public[10:]).verify(hashlib.blake2b(model.read_bytes()).digest(), first[10:])
    VerifyKey(public[10:]).verify(first[10:] + comment, base64.b64decode(second))
    assert comment.decode() == f"fx model fingerprint={fingerprint_of(model)} round=4"
    assert os.stat("signing").st_mode & 0o777 == 0o600


def test_verify_shows_what_was_signed():
    shutil.copytree(EXAMPLE, "study")
    model = pack(MODEL, "none", "--round", 4)
    signed(model, "-p", "study")
    got, text = verdict(model), fx("model", "verify", model, *SIGNER).stdout
    assert got["plan_hash"] in fx("plan", "hash", "-p", "study").stdout.split()
    assert (got["fingerprint"], got["round"]) == (fingerprint_of(model), 4)
    assert got["key_id"] == Path("signing").read_text().split(":")[1]
    assert all(got[key] in text for key in ("signer", "key_id", "fingerprint", "plan_hash"))
    assert fx_json("model", "verify", model, "--json")["signature"] is None


@pytest.mark.parametrize("name", ["m.pt", "m.npz", "m.safetensors"])
def test_any_format_and_any_one_of_the_signers(name):
    fx("model", "save", "-i", pack(MODEL, "none"), "-o", name)
    fx("key", "generate", "-o", "other", "--sign")
    signed(name)
    got = fx_json("model", "verify", name, "--signer", "other.pub", *SIGNER, "--json")["signature"]
    assert (got["signer"], got["plan_hash"]) == ("signing.pub", None)
    refused("model", "verify", name, "--signer", "other.pub", saying="not a given signer")


def test_each_failure_has_its_own_message():
    model = pack(MODEL, "none", "--round", 4)
    verify = ("model", "verify", model, *SIGNER)
    refused(*verify, saying="is not signed")
    signature = signed(model)
    refused("model", "sign", model, *SIGN, saying=["already exists", "--force"])
    good = signature.read_text()
    for text, words in [
        (good.replace("round=4", "round=5"), "packed.pbuf.minisig' was altered"),
        (good[:-20], "line 4"),
        (good + "more", "after line 4"),
        (good.replace("round=4", "x" * 9000), "line 3"),
        ("", "line 1"),
    ]:
        signature.write_text(text)
        refused(*verify, saying=words)
    signature.write_bytes(good.replace("\n", "\r\n").encode())
    fx(*verify)
    pack(NEXT, "none", "--round", 4)
    refused(*verify, saying="altered or replaced after it was signed")
    signed(model, "--force")
    fx(*verify)


def test_every_changed_byte_shows():
    model = pack({"w": gaussian(2)}, "none")
    content, signature = model.read_bytes(), signed(model).read_bytes()

    def flips(data, start=0):
        return [flipped(data, i) for i in range(start, len(data))]

    pairs = [(changed, signature) for changed in [*flips(content), content[:-1], content + b"\0"]]
    pairs += [(content, changed) for changed in flips(signature, signature.index(b"\n"))]
    for i, pair in enumerate(pairs):
        Path(f"{i}").write_bytes(pair[0])
        Path(f"{i}.minisig").write_bytes(pair[1])
    lines = fx("model", "verify", *range(len(pairs)), *SIGNER, "--json", status=1).stdout
    results = [json.loads(line) for line in lines.splitlines()]
    assert [(r["ok"], r["signature"]) for r in results] == [(False, None)] * len(pairs)


def test_no_other_byte_passes_for_a_slash():
    for size in range(1, 99):
        model = pack({"w": gaussian(size)}, "none")
        signature = signed(model, "--force")
        if b"/" in signature.read_bytes():
            break
    signature.write_bytes(signature.read_bytes().replace(b"/", b"\xaf"))
    refused("model", "verify", model, *SIGNER, saying="is not a signature")


def test_the_fingerprint_covers_shards():
    write_safetensors("1.safetensors", MODEL)
    index = Path("m.index.json")
    index.write_text(json.dumps({"weight_map": dict.fromkeys(MODEL, "1.safetensors")}))
    signature = signed(index)
    assert verdict(index)["fingerprint"] == fingerprint_of("1.safetensors")
    write_safetensors("1.safetensors", NEXT)
    refused("model", "verify", index, *SIGNER, saying="the fingerprint that was signed")
    resign_comment(signature, "in my own words")
    refused("model", "verify", index, *SIGNER, saying="does not cover the other files")


@pytest.mark.parametrize("spec", ["zstd", "zstd+encrypted"])
def test_the_fingerprint_covers_a_base(spec):
    new_key()
    options = (
        "--base",
        write_safetensors("base.safetensors", MODEL),
        *key_if_needed(spec, "model.key"),
    )
    model = pack(NEXT, spec, *options)
    signature, right = signed(model, *options), fingerprint_of("source.safetensors")
    got = verdict(model, *options)
    assert got["fingerprint"] == right
    assert (right[:16] in signature.read_text()) == (spec == "zstd")
    # The last digit is beyond the checksum, which is all that a forged base would match.
    stated = got["comment"].split("fingerprint=")[1][:64]
    resign_comment(signature, got["comment"].replace(stated, f"{int(stated, 16) ^ 1:064x}"))
    refused("model", "verify", model, *SIGNER, *options, saying="the fingerprint that was signed")
    again = verdict(signed(pack(NEXT, spec, *options, to="2.pbuf"), *options).stem, *options)
    assert (again["comment"] == got["comment"]) == (spec == "zstd")


def test_an_encrypted_file_is_signed_without_its_key_or_fingerprint():
    fx("key", "generate", "-o", "site", "--pair")
    model = pack(MODEL, "encrypted", "--recipient", "site.pub", "--round", 2)
    signed(model)
    got = verdict(model, "--key-file", "site")
    assert got["comment"] == "fx model round=2"
    assert got["fingerprint"] == fingerprint_of("source.safetensors")


def test_a_comment_is_held_to_the_file_and_stays_text():
    model = pack(MODEL, "none", "--round", 4)
    signature = signed(model)
    resign_comment(signature, "fx model round=5")
    refused("model", "verify", model, *SIGNER, saying="the round that was signed")
    for comment in ("mine \x1b[2J", "fx model plan=\x1b[2J"):
        resign_comment(signature, comment)
        assert "\x1b" not in fx("model", "verify", model, *SIGNER).stdout
        assert verdict(model)["comment"] == comment


def test_keys_keep_to_their_own_jobs():
    model, secret = pack(MODEL, "none"), Path("signing").read_text().strip()
    new_key()
    fx("key", "generate", "-o", "site", "--pair")
    encrypt = ("model", "pack", "-i", model, "-o", "out.pbuf", "--pipeline", "encrypted")
    for half in ("signing", "signing.pub"):
        for option in ("--key-file", "--recipient"):
            refused(*encrypt, option, half, saying="neither encrypts")
        refused(*encrypt, env={"FX_KEY": Path(half).read_text()}, saying="neither encrypts")
    for key in ("model.key", "site", "site.pub", "signing.pub"):
        refused("model", "sign", model, "--sign-key", key, saying="not a secret signing key")
    for key in ("model.key", "site", "site.pub", "signing"):
        refused("model", "verify", model, "--signer", key, saying="not a signer's public key")
    for command in (("sign", model, "--sign-key"), ("verify", model, "--signer")):
        result = refused("model", *command, secret, saying="a key was given")
        assert secret[-43:] not in result.stderr
    refused("key", "generate", "-o", "signing", "--sign", saying="never replaces")
    refused("key", "generate", "-o", "k", "--sign", "--pair", status=2, saying="never encrypts")
    refused("model", "pack", "-i", model, "-o", "signing", "--force", saying="holds a key")
    os.chmod("signing", 0o644)
    assert "chmod 600" in fx("model", "sign", model, *SIGN).stderr


def test_a_signing_key_is_refused_in_a_plan():
    shutil.copytree(EXAMPLE, "study")
    secret = Path("signing").read_text().strip()
    with open("study/plan/plan.yaml", "a") as plan:
        plan.write(f"\nsign_key: {secret}\n")
    result = fx("plan", "validate", "-p", "study", status=1)
    assert "secret" in result.stdout and secret[-43:] not in result.stdout + result.stderr
