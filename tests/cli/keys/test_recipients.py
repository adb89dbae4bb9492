"""Key pairs, several recipients, and passphrases."""

import os
import stat
import struct
from pathlib import Path

import pytest

from support import (
    assert_identical,
    fx,
    fx_json,
    fx_on_terminal,
    load,
    new_key,
    pack,
    proto,
    refused,
    small_model,
    write_plan,
    write_safetensors,
)
from support.decoder import Envelope, decode, derive

MODEL = small_model()
PACK = ["model", "pack", "-i", "in.safetensors", "-o", "out.pbuf"]
SAVE = ["model", "save", "-i", "out.pbuf", "-o", "out.npz"]


@pytest.fixture(autouse=True)
def sites(own_folder):
    write_safetensors("in.safetensors", MODEL)
    for name in "abc":
        fx("key", "generate", "-o", name, "--pair")


def id_of(path):
    return Path(path).read_text().split(":")[1]


def recipients(path="out.pbuf"):
    return sorted(fx_json("model", "inspect", path, "--json")["pipeline"]["key_ids"])


def ids(*paths):
    return sorted(map(id_of, paths))


def test_a_pair():
    assert stat.S_IMODE(os.stat("a").st_mode) == 0o600
    assert id_of("a") == id_of("a.pub")
    os.remove("a")
    refused("key", "generate", "-o", "a", "--pair", saying="'a.pub' already exists")


def test_a_machine_writes_what_it_cannot_read():
    fx(*PACK, "--recipient", "a.pub", "--recipient", Path("b.pub").read_text().strip())
    assert recipients() == ids("a", "b")
    for name in "ab":
        assert_identical(load("out.pbuf", "--key-file", name), MODEL)
        assert_identical(decode("out.pbuf", name), MODEL)
    refused(*SAVE, "--key-file", "a.pub", saying="can only encrypt")
    refused(*SAVE, "--key-file", "c", saying=["wrong key", id_of("a"), id_of("c")])


def test_recipients_in_the_plan():
    write_plan("{template: encrypted, settings: {recipients: [a.pub, b.pub]}}")
    fx(*PACK, env={"FX_KEY_FILE": "c"})
    assert recipients() == ids("a", "b")
    write_plan("{template: encrypted, settings: {key_file: a, recipients: [a.pub, b.pub]}}")
    fx(*PACK, "--force")
    assert recipients() == ids("a", "b")
    fx(*PACK, "--force", env={"FX_KEY_FILE": "c"})
    assert recipients() == ids("a", "b")
    fx(*PACK, "--force", "--key-file", "c")
    assert recipients() == ids("a", "b", "c")


def test_changing_keys_drops_the_old_one():
    write_plan("{template: encrypted, settings: {key_file: old}}")
    new_key("old")
    fx(*PACK)
    fx(
        "model",
        "pack",
        "-i",
        "out.pbuf",
        "-o",
        "out.pbuf",
        "--force",
        "--pipeline",
        "encrypted:key_file=c.pub",
        "--key-file",
        "old",
    )
    assert recipients() == ids("c")
    assert_identical(load("out.pbuf", "--key-file", "c"), MODEL)


def test_a_request_to_encrypt_is_never_ignored():
    refused(*PACK, "--recipient", "a.pub", "--pipeline", "zstd", saying="does not", status=2)
    refused(*PACK, "--passphrase", "--pipeline", "none", saying="does not", status=2)
    save = ["model", "save", "-i", "in.safetensors", "-o", "x.pt"]
    refused(*save, "--passphrase", saying="only a proto", status=2)
    refused(*PACK, "--passphrase", saying="no terminal")
    write_plan("{template: kc}")
    refused(*PACK, "--recipient", "a.pub", saying="cannot be part of a chain")
    write_plan("{template: zstd}")
    assert "zstd+encrypted" in fx(*PACK, "--recipient", "a.pub").stdout


def test_a_passphrase_that_opened_nothing_is_a_request_to_encrypt():
    fx(*PACK, "--recipient", "a.pub")
    refused(*SAVE, "--key-file", "a", "--passphrase", saying="only a proto", status=2)


def test_no_recipient_is_dropped_in_silence():
    fx(*PACK, "--recipient", "a.pub", "--recipient", "b.pub")
    again = ["model", "save", "-i", "out.pbuf", "-o", "again.pbuf", "--key-file", "a"]
    refused(*again, saying=f"lock out the reader '{id_of('b')}'")
    write_plan("{template: encrypted, settings: {key_file: a, recipients: [c.pub]}}")
    fx(*PACK, "--force", "--pipeline", "quantize+encrypted")
    assert recipients() == ids("a", "c")


def test_a_bare_public_key_is_not_taken_for_a_secret():
    Path("bare").write_text(Path("a.pub").read_text().split(":")[2])
    refused(*PACK, "--recipient", "bare", saying="just 32 bytes")


def test_key_files():
    refused(*PACK[:-1], "a", "--force", saying="holds a key")
    refused(*PACK, "--recipient", "absent", saying="No such file")
    fx(*PACK, "--recipient", "a.pub")
    fx("model", "pack", "-i", "out.pbuf", "-o", "x.pbuf", "--pipeline", "encrypted:key_file=a")


def test_a_weak_public_key():
    weak = f"fx-public-x25519:{derive(bytes(32), b'fx key id')[:8].hex()}:{'A' * 43}"
    refused(*PACK, "--recipient", weak, saying="weak point")


def test_a_passphrase_from_the_environment():
    old, new = {"FX_PASSPHRASE": "pässword one"}, {"FX_PASSPHRASE": "two"}
    fx(*PACK, "--passphrase", "--recipient", "a.pub", env=old)
    assert recipients() == sorted([id_of("a"), "passphrase"])
    assert_identical(decode("out.pbuf", passphrase=old["FX_PASSPHRASE"]), MODEL)
    assert_identical(load("out.pbuf", "--key-file", "a"), MODEL)
    refused(*SAVE, saying="FX_PASSPHRASE")
    refused(*SAVE, saying="wrong passphrase", env=new)

    again = ["model", "pack", "-i", "out.pbuf", "--passphrase", "-o"]
    fx(*again, "plain.pbuf", "--pipeline", "none", env=old)
    assert_identical(load("plain.pbuf"), MODEL)
    fx(
        *again,
        "out.pbuf",
        "--force",
        "--recipient",
        "a.pub",
        env={**old, "FX_NEW_PASSPHRASE": "two"},
    )
    fx(*SAVE, "--passphrase", env=new)
    fx(
        "model",
        "save",
        "-i",
        "out.pbuf",
        "-o",
        "three.pbuf",
        "--recipient",
        "a.pub",
        env={**new, "FX_NEW_PASSPHRASE": "3"},
    )
    write_plan("{template: encrypted, settings: {key_file: absent}}")
    fx("model", "verify", "three.pbuf", env={"FX_PASSPHRASE": "3"})


def test_a_new_passphrase_in_the_environment_does_not_replace_the_plans_keys():
    fx(*PACK, "--passphrase", env={"FX_PASSPHRASE": "old"})
    write_plan("{template: encrypted, settings: {recipients: [a.pub, b.pub]}}")
    fx("model", "pack", "-i", "out.pbuf", env={"FX_PASSPHRASE": "old", "FX_NEW_PASSPHRASE": "new"})
    assert recipients("init") == sorted([*ids("a", "b"), "passphrase"])


def test_a_passphrase_on_a_terminal_is_not_echoed():
    typed = [("new passphrase: ", "sesame\n"), ("again: ", "sesam\n")]
    status, screen = fx_on_terminal(*PACK, "--passphrase", typed=typed)
    assert status == 1 and "differ" in screen and not list(Path().glob("*out.pbuf*"))
    typed[1] = ("again: ", "sesame\n")
    status, screen = fx_on_terminal(*PACK, "--passphrase", typed=typed)
    assert status == 0 and "sesam" not in screen
    status, screen = fx_on_terminal(*SAVE, typed=[("passphrase: ", "sesame\n")])
    assert status == 0 and "sesam" not in screen


@pytest.mark.parametrize(("passes", "kibibytes"), [(9, 65536), (3, 2**20 + 1), (0, 65536), (3, 0)])
def test_the_work_that_a_file_can_demand_is_capped(passes, kibibytes, monkeypatch):
    monkeypatch.setenv("FX_PASSPHRASE", "one")
    model = proto.read(pack({"w": MODEL["fc.bias"]}, "encrypted"))
    envelope = Envelope(model.tensors[0])
    usual, demanded = struct.pack("<II", 3, 65536), struct.pack("<II", passes, kibibytes)
    envelope.head = envelope.head.replace(usual, demanded)
    model.tensors[0].data_bytes = envelope.serialize()
    proto.write("out.pbuf", model)
    refused(*SAVE, saying="the limit is 8 over 1048576")
