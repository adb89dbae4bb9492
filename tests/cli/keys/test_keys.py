"""Keys, and what encryption refuses."""

import base64
import os
from pathlib import Path

import pytest

from support import (
    assert_identical,
    fx,
    load,
    new_key,
    pack,
    refused,
    small_model,
    write_plan,
    write_safetensors,
)

SAVE = ("model", "save", "-i", "packed.pbuf", "-o", "out.pt")
SECRET = b" \n" + bytes(range(200, 229)) + b"\n"


def private_file(path, content):
    Path(path).write_bytes(content)
    os.chmod(path, 0o600)
    return path


def test_a_new_key_is_private_and_replaces_nothing():
    result = fx("key", "generate", "-o", "keys/a.key", umask=0)
    assert os.stat("keys/a.key").st_mode & 0o777 == 0o600
    algorithm, key_id, secret = Path("keys/a.key").read_text().split(":")
    assert algorithm == "fx-secret-xchacha20poly1305"
    assert key_id in result.stdout
    assert secret.strip() not in result.stdout
    refused("key", "generate", "-o", "keys/a.key", saying="already exists")
    os.symlink("nowhere", "link.key")
    refused("key", "generate", "-o", "link.key", saying="already exists")


@pytest.mark.parametrize(
    "form",
    [
        SECRET,
        SECRET + b"\r\n",
        SECRET.hex().encode(),
        b"\xef\xbb\xbf  " + SECRET.hex().upper().encode() + b"\r\n\r\n",
        base64.b64encode(SECRET) + b"\n",
        base64.urlsafe_b64encode(SECRET).rstrip(b"="),
    ],
)
def test_every_form_of_a_key_is_the_same_key(form, monkeypatch):
    pack(small_model(), "encrypted", "--key-file", private_file("raw.key", SECRET))
    assert_identical(load("packed.pbuf", "--key-file", private_file("k", form)), small_model())
    monkeypatch.setenv("FX_KEY", f" {SECRET.hex()}\n")
    assert_identical(load("packed.pbuf"), small_model())
    monkeypatch.setenv("FX_KEY", "overridden")
    monkeypatch.setenv("FX_KEY_FILE", "k")
    assert_identical(load("packed.pbuf"), small_model())


def test_values_are_hidden_and_each_file_has_its_own_key():
    first = pack(small_model(), "encrypted", "--key-file", new_key()).read_bytes()
    second = pack(small_model(), "encrypted", "--key-file", "model.key").read_bytes()
    assert small_model()["fc.weight"].tobytes()[:16] not in first
    assert first[2000:2016] != second[2000:2016]


def test_a_wrong_missing_or_damaged_key():
    pack(small_model(), "encrypted", "--key-file", new_key())
    line = Path("model.key").read_bytes()
    refused(*SAVE, saying=["no key was given", line.decode().split(":")[1]])
    refused(*SAVE, "--key-file", new_key("other.key"), saying="wrong key")
    refused(*SAVE, "--key-file", "absent.key", saying="absent.key")
    refused(*SAVE, "--key-file", private_file("cut.key", line[:-5]), saying="damaged")
    result = refused(*SAVE, "--key-file", private_file("word.key", b"hunter2"), saying="not a key")
    assert "hunter2" not in result.stderr
    assert (
        SECRET.hex()
        not in refused(*SAVE, "--key-file", SECRET.hex(), saying="a key was given").stderr
    )


def test_nothing_falls_back_to_plain_output():
    source = write_safetensors("in.safetensors", small_model())
    refused(
        "model", "pack", "-i", source, "-o", "x.pbuf", "--pipeline", "encrypted", saying="no key"
    )
    pack(small_model(), "encrypted", "--key-file", new_key())
    fx("model", "pack", "-i", "packed.pbuf", "-o", "x.pbuf", "--key-file", "model.key")
    refused("model", "verify", "x.pbuf", saying="no key")
    write_plan("{template: encrypted, settings: {key_file: absent.key}}")
    refused("model", "pack", "-i", source, saying="absent.key")
    refused("model", "save", "-i", source, "-o", "x.pt", saying="is not encrypted")


def test_an_offered_key_overrides_the_plans_unless_it_opens_the_input():
    write_plan("{template: encrypted, settings: {key_file: planned.key}}")
    source = write_safetensors("in.safetensors", small_model())
    fx("model", "pack", "-i", source, "--key-file", new_key("old.key"))
    new_key("planned.key")
    refused("model", "save", "-i", "init", saying="wrong key")
    fx("model", "pack", "-i", "init", "--key-file", "old.key", "--force")
    assert_identical(load("init"), small_model())
