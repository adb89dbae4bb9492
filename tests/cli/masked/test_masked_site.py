"""A site's side of a masked sum: the roster, the key, and that no mask covers two updates."""

import base64
import hashlib
import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from nacl.bindings import crypto_scalarmult_base

from support import CHUNK, FX, fx, gaussian, load, refused, small_model, write_safetensors
from support.decoder import decode
from support.masked_files import enrol, start, train_all, trained

LEDGER = Path("a.key.used")
HEAD, ENTRY = 16, 112


@pytest.fixture(autouse=True)
def federation(own_folder):
    enrol()
    start(small_model())
    for seed in 1, 2:
        write_safetensors(f"try{seed}.safetensors", trained(small_model(), seed))


def command(attempt=1, settings="roster=roster", **changes):
    options = {
        "input": f"try{attempt}.safetensors",
        "output": "up.pbuf",
        "base": "round0.pbuf",
        "round": 1,
        "weight": 10,
        "pipeline": f"masked:{settings}",
        "key-file": "a.key",
        "residual": "a.lost",
        **{name.replace("_", "-"): value for name, value in changes.items()},
    }
    given = [f"--{name}={value}" for name, value in options.items() if value is not None]
    return "model", "pack", "--force", *given


def send(*args, **changes):
    fx(*command(*args, **changes))
    return Path("up.pbuf").read_bytes()


def words(path="up.pbuf"):
    return np.frombuffer(bytes(decode(path)["fx.masked.words"]), "u1")


def public_line(key):
    key_id = hashlib.blake2b(b"fx key id", key=key, digest_size=32).hexdigest()[:16]
    return f"fx-public-x25519:{key_id}:{base64.urlsafe_b64encode(key).decode()[:-1]}\n"


def roster_lines():
    return Path("roster").read_text().splitlines(keepends=True)


def next_base(base="round0.pbuf", number=1):
    uploads, _ = train_all(base, number, settings="roster=roster,bits=4")
    fx("model", "aggregate", *uploads, "--base", base, "-o", f"round{number}.pbuf")
    return f"round{number}.pbuf"


@pytest.mark.parametrize(
    "written",
    [
        lambda lines: "".join(reversed(lines)).encode(),
        lambda lines: "".join(line.strip() for line in lines).encode(),
        lambda lines: b"".join(line.replace("\n", "\r\n").encode("utf-8-sig") for line in lines),
        lambda lines: "".join(f"# Zürich\n\n  {line[:-1]}\t# ours\n" for line in lines).encode(),
    ],
)
def test_a_roster_is_the_same_however_it_was_saved(written):
    Path("other").write_bytes(written(roster_lines()))
    assert send() == send(settings="roster=other")


def test_rosters_that_would_not_hide_a_site_are_refused():
    lines = roster_lines()
    second = base64.urlsafe_b64decode(lines[1].split(":")[2].strip() + "=")
    twin = second[:31] + bytes([second[31] | 0x80])
    many = [public_line(crypto_scalarmult_base(bytes([i]) * 32)) for i in range(48)]
    for listed, saying in [
        (lines[:2], "2 sites, and masks need at least 3"),
        ([], "0 sites"),
        ([*lines, lines[1]], ["line 4", "repeats that of line 2"]),
        ([*lines, public_line(twin)], "repeats that of line 2"),
        ([*lines, public_line(bytes(32))], "is weak"),
        ([*lines, public_line(b"\1" + bytes(31))], "is weak"),
        ([*lines, lines[0][:-9]], ["line 4", "damaged"]),
        ([*lines, "north\n"], "not a site's public key"),
        ([*lines, *many], "limit of 50 sites"),
        ([*lines[1:], many[0]], "is not on the roster 'bad'"),
    ]:
        Path("bad").write_text("".join(listed))
        refused(*command(settings="roster=bad"), saying=saying)
    Path("fifty").write_text("".join([*lines, *many[1:]]))
    send(settings="roster=fifty")


def test_a_secret_key_in_the_roster_is_not_shown():
    secret = Path("b.key").read_text()
    Path("bad").write_text("".join([*roster_lines(), secret]))
    stderr = refused(*command(settings="roster=bad"), saying="it has a secret key").stderr
    assert secret.split(":")[2].strip() not in stderr


def test_the_key_may_be_named_in_three_ways():
    first = send()
    assert send(settings="roster=roster,key_file=a.key", key_file=None) == first
    fx(*command(key_file=None), env={"FX_KEY_FILE": "a.key"})
    assert Path("up.pbuf").read_bytes() == first
    refused(*command(key_file=None), saying="needs this site's private key")
    refused(*command(key_file="a.key.pub"), saying="needs this site's private key")


def test_an_upload_is_noise_even_where_nothing_changed():
    model = {name: np.zeros(CHUNK, "f4") for name in "vw"}
    write_safetensors("try1.safetensors", model, {"samples": "5400 patients"})
    assert b"patients" not in send(base=start(model))
    counts = np.bincount(words(), minlength=256)
    assert np.sum((counts - counts.mean()) ** 2 / counts.mean()) < 450
    stream = words().tobytes()
    assert stream.count(stream[1000:1016]) == 1


def test_each_part_of_the_context_changes_the_mask():
    enrol("abcd", "larger")
    other = {**small_model(), "fc.bias": gaussian(40)}
    start(other, "other.pbuf")
    write_safetensors("try1.safetensors", small_model())
    uploads = []
    for changes in (
        {},
        {"round": 2},
        {"base": "other.pbuf"},
        {"settings": "roster=larger"},
        {"settings": "roster=roster,bits=4"},
        {"settings": "roster=roster,run=second"},
    ):
        send(**changes)
        assert all(np.mean(words()[:4000] == earlier) < 0.02 for earlier in uploads)
        uploads.append(words()[:4000])


def test_a_retry_gives_the_same_bytes_or_is_refused():
    first = send()
    assert send(threads=1) == first
    assert LEDGER.stat().st_size == HEAD + ENTRY
    assert LEDGER.stat().st_mode & 0o777 == 0o600
    refused(*command(2), saying=["another update for round 1", "new round"])
    refused(*command(weight=11), saying="another update")
    assert refused(*command(2, output="-"), saying="another update").stdout == ""
    assert send(2, round=2) != first
    assert send() == first


def test_a_lost_or_copied_residual_allows_no_second_update():
    send()
    shutil.copy("a.lost", "copy.lost")
    Path("a.lost").unlink()
    for residual in "a.lost", "copy.lost":
        refused(*command(2, residual=residual), saying="another update")


def test_a_kill_between_the_ledger_and_the_output():
    os.mkfifo("stalled")
    with subprocess.Popen([FX, *command(output="stalled")]) as process:
        deadline = time.monotonic() + 60
        while LEDGER.stat().st_size == HEAD and time.monotonic() < deadline:
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    Path("stalled").unlink()
    assert not Path("a.lost").exists()
    assert "another update" in fx(*command(2), status=1).stderr
    send()
    assert LEDGER.stat().st_size == HEAD + ENTRY


def test_of_two_commands_at_once_one_is_refused():
    commands = [command(i, output=f"{i}.pbuf", residual=f"{i}.lost") for i in (1, 2)]
    processes = [subprocess.Popen([FX, *each]) for each in commands]
    assert sorted(process.wait() for process in processes) == [0, 1]
    assert Path("1.pbuf").exists() != Path("2.pbuf").exists()


def test_nothing_leaves_if_the_ledger_cannot_grow():
    fields = bytes(ENTRY - 8)
    entry = fields + hashlib.blake2b(fields, digest_size=32).digest()[:8]
    LEDGER.write_bytes(LEDGER.read_bytes() + entry * 1000)

    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (LEDGER.stat().st_size,) * 2)

    result = fx(*command(output="-"), status=3, preexec_fn=fill_the_disk)
    assert "cannot write the ledger" in result.stderr
    assert result.stdout == ""
    assert not Path("a.lost").exists()


def test_a_key_is_no_use_without_its_own_ledger():
    send()
    os.symlink("a.key", "link.key")
    refused(*command(2, key_file="link.key"), saying="another update")
    shutil.copy("a.key", "copy.key")
    refused(*command(2, key_file="copy.key"), saying=["is missing", "make a new key pair"])
    shutil.copy("b.key.used", "copy.key.used")
    refused(*command(2, key_file="copy.key"), saying="is not that of this key")
    LEDGER.rename("moved")
    refused(*command(2, "roster=roster,ledger=moved"), saying="another update")


def test_a_torn_entry_is_cut_and_other_damage_is_refused():
    send()
    sound = LEDGER.read_bytes()
    LEDGER.write_bytes(sound + b"torn")
    send(round=2)
    assert LEDGER.stat().st_size == HEAD + 2 * ENTRY
    LEDGER.write_bytes(sound[:HEAD] + bytes(8) + LEDGER.read_bytes()[HEAD + 8 :])
    refused(*command(2), saying="is damaged")


def test_the_residual_shows_a_ledger_that_was_rolled_back():
    backup = LEDGER.read_bytes()
    send()
    LEDGER.write_bytes(backup)
    refused(*command(2), saying="lacks this site's last upload")


def test_the_base_shows_a_machine_that_was_restored():
    backup = LEDGER.read_bytes()
    base = next_base()
    LEDGER.write_bytes(backup)
    Path("a.lost").unlink()
    again = command(2, "roster=roster,bits=4", base=base, round=2)
    refused(*again, saying="lacks the sum that gave the base")


def test_a_model_goes_to_one_roster_only():
    enrol("abcd", "larger")
    send(settings="roster=larger")
    refused(*command(round=2), saying=["under another roster", "train again"])
    send(2, round=2)
    send(2, round=3)


def residual(which):
    parts = decode("a.lost")
    return bytes(parts[f"{which}/residual/fc.weight"])


def test_the_residual_goes_back_after_rounds_that_came_to_no_sum():
    base = next_base(next_base(), 2)
    owed = residual("after")
    assert any(owed)
    for number in 3, 4, 5:
        write_safetensors("try1.safetensors", trained(load(base), number))
        result = fx(*command(1, "roster=roster,bits=4", base=base, round=number))
        assert result.stderr == ""
        assert residual("before") == owed != residual("after")


def test_a_residual_that_missed_the_sum_starts_again():
    base = next_base()
    stale = Path("a.lost").read_bytes()
    base = next_base(base, 2)
    Path("a.lost").write_bytes(stale)
    result = fx(*command(1, "roster=roster,bits=4", base=base, round=3))
    assert "starts again from zero" in result.stderr
    assert not any(name.startswith("before/") for name in decode("a.lost"))


def test_an_adapter_needs_a_frozen_factor():
    base = {"q.lora_A.weight": gaussian(4, 30), "q.lora_B.weight": gaussian(30, 4)}
    moved = trained(base, 1)
    write_safetensors("try1.safetensors", moved)
    write_safetensors("try2.safetensors", {**moved, "q.lora_A.weight": base["q.lora_A.weight"]})
    refused(*command(base=start(base)), saying=["q.lora_A.weight", "were trained", "freeze"])
    send(2)


def test_an_upload_may_be_encrypted():
    send()
    plain = words()
    fx("key", "generate", "-o", "shared.key")
    send(settings="roster=roster+encrypted:key_file=shared.key")
    opened = decode("up.pbuf", key_file="shared.key")["fx.masked.words"]
    assert bytes(opened) == plain.tobytes()
    assert plain[:32].tobytes() not in Path("up.pbuf").read_bytes()


def test_a_workspace_that_masks(monkeypatch):
    assert (
        "--pair -o keys/site.key"
        in fx("workspace", "create", "--prefix=w", "--template=masked").stdout
    )
    monkeypatch.chdir("w")

    def problems(*party):
        return fx("workspace", "check", *party, status=None).stdout

    assert "keys/roster" in problems("--aggregator")
    enrol(["keys/site", "b", "c"], "keys/roster")
    assert "3 sites, with the digest" in problems("-n", "north")
    fx("model", "pack", "-i", "../first.safetensors")
    upload = "model", "pack", "-i", "../try1.safetensors", "-o", "up.pbuf"
    refused(*upload, saying="needs --base", status=2)
    fx(*upload, "--base", "init", "--weight", 1, "--residual", "lost")
    assert list(decode("up.pbuf")) == ["fx.masked.header", "fx.masked.words"]
    os.remove("keys/site.key.used")
    assert "site.key.used' is missing" in problems("-n", "north")
    assert "is missing, so" not in problems("--aggregator")


def test_no_other_use_falls_back_to_plain_values():
    for flag in "base", "weight", "residual":
        refused(*command(**{flag: None}), saying=f"needs --{flag}", status=2)
    unnumbered = write_safetensors("first.safetensors", small_model())
    refused(*command(base=unnumbered, round=None), saying="needs --round", status=2)
    refused(*command(pipeline="quantize", key_file=None), saying="--weight is only", status=2)
    refused(*command(pipeline="masked"), saying="needs a 'roster'", status=2)
    for spec in "quantize+masked:roster=roster", "masked:roster=roster+zstd":
        refused(*command(pipeline=spec), saying="cannot come after", status=2)
    models = "try1.safetensors", "try2.safetensors"
    spec = "--pipeline", "masked:roster=roster", "--base", "round0.pbuf"
    refused("model", "aggregate", *models, *spec, "-o", "x.pbuf", saying="only a site's", status=2)
    assert "masked" not in fx("model", "tune", models[0]).stdout
