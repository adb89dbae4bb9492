"""A history under damage, tampering, encryption and two writers; and its signature."""

import resource
import signal
import subprocess
from pathlib import Path

import pytest

from support import (
    FX,
    assert_identical,
    fingerprint_of,
    flipped,
    fx,
    load,
    new_key,
    refused,
    write_plan,
    write_safetensors,
)
from support.history import FOLDER, LOG, add, blake, chained, entries, model_of, verify

ENCRYPTING = "{template: encrypted}"
SIGNER = ["--signer", "operator.pub"]


@pytest.fixture
def rounds(own_folder):
    for number in range(4):
        add(number, "--metric", f"loss=0.{number + 1}")
    assert [entry.get("base") for entry in entries()] == [None, "1", "2", "3"]
    return [FOLDER / entry["file"] for entry in entries()]


@pytest.fixture
def signed(rounds):
    fx("key", "generate", "-o", "operator", "--sign")
    fx("history", "sign", "--sign-key", "operator")


def lost(report):
    return [each["round"] for each in report["lost"]]


def test_a_sound_history_has_the_documented_hashes(rounds):
    assert chained(LOG.read_text().splitlines()) == LOG.read_text()
    assert [entry["file-hash"] for entry in entries()] == [blake(p.read_bytes()) for p in rounds]
    assert "ok (4 rounds)" in fx("history", "verify", "--strict").stdout


def test_no_history_is_not_a_sound_one():
    refused("history", "verify", saying="records no round")


def test_a_missing_file_loses_only_the_rounds_that_need_it(rounds):
    write_safetensors("other.safetensors", {"other": model_of(4)["secret.weight"] * 3})
    fx("history", "add", "other.safetensors")
    rounds[2].unlink()
    report = verify(status=1)
    assert lost(report) == [2, 3]
    assert {each["file"] for each in report["lost"]} == {rounds[2].name}
    assert "@3 is lost" in fx("history", "verify", status=1).stdout
    assert_identical(load("@1"), model_of(1))
    assert list(load("@4")) == ["other"]


@pytest.mark.parametrize("index", [0, 2])
def test_flipped_bits_in_a_file(rounds, index):
    content = rounds[index].read_bytes()
    for at in range(0, len(content), len(content) // 12):
        rounds[index].write_bytes(flipped(content, at))
        assert lost(verify(status=1)) == list(range(index, 4))
        if fx("model", "save", "-i", "@3", "-o", "3.npz", "--force", status=None).returncode != 1:
            assert_identical(load("3.npz"), model_of(3))
    add(4)
    assert_identical(load("@4"), model_of(4))


def test_flipped_bits_in_the_log(rounds):
    content = LOG.read_bytes()
    ends = [at for at, byte in enumerate(content) if byte == ord("\n")]
    for at in [*range(0, len(content), 23), *ends]:
        LOG.write_bytes(flipped(content, at))
        assert verify(status=1)["bad_lines"][0] == content[:at].count(b"\n") + 1


def test_zeros_hide_nothing(rounds):
    content = LOG.read_bytes()
    at = content.rindex(b"\n", 0, -1)
    LOG.write_bytes(content[:at] + b"\0" + content[at + 1 :])
    assert verify(status=1)["bad_lines"] == [3]


@pytest.mark.parametrize(
    ("order", "bad_lines", "rounds_lost", "unnamed"),
    [
        ([1, 2, 3], [1], [1, 2, 3], [0]),
        ([0, 1, 3], [3], [3], [2]),
        ([0, 2, 1, 3], [2, 3], [2, 3], [1]),
    ],
)
def test_dropped_and_swapped_lines(rounds, order, bad_lines, rounds_lost, unnamed):
    lines = LOG.read_text().splitlines(keepends=True)
    LOG.write_text("".join(lines[i] for i in order))
    report = verify(status=1)
    assert (report["bad_lines"], lost(report)) == (bad_lines, rounds_lost)
    assert report["strays"] == [rounds[i].name for i in unnamed]


def test_a_rewritten_line_breaks_the_chain(rounds):
    lines = LOG.read_text().splitlines(keepends=True)
    LOG.write_text(
        chained([lines[0], lines[1].replace("loss=0.2", "loss=0.0")]) + "".join(lines[2:])
    )
    assert verify(status=1)["bad_lines"] == [3]


@pytest.mark.parametrize("index", range(4))
def test_the_whole_fingerprint_is_checked(rounds, index):
    right = entries()[index]["fingerprint"]
    LOG.write_text(chained(LOG.read_text().replace(right, right[:32] + "0" * 32).splitlines()))
    assert lost(verify(status=1)) == list(range(index, 4))


def test_tensors_that_no_later_round_needs_are_checked_too():
    for number in range(3):
        own = {f"{name}{number}": model_of(number)["secret.weight"][:9] for name in "az"}
        fx("history", "add", write_safetensors("m.safetensors", {**model_of(number), **own}))
    assert [entry.get("base") for entry in entries()] == [None, "1", "2"]
    assert verify()["ok"]
    right = entries()[1]["fingerprint"]
    LOG.write_text(chained(LOG.read_text().replace(right, right[:32] + "0" * 32).splitlines()))
    assert lost(verify(status=1)) == [1, 2]


@pytest.mark.parametrize(("cut", "kept"), [(1, 4), (2, 3), (200, 3)])
def test_a_log_that_ends_early(rounds, cut, kept):
    LOG.write_bytes(LOG.read_bytes()[:-cut])
    assert verify("--strict", status=int(kept < 4))["rounds"] == kept
    add(4)
    report = verify()
    assert (report["rounds"], report["strays"]) == (kept + 1, [p.name for p in rounds[kept:]])


def test_a_log_with_no_numbers_left(rounds):
    LOG.write_text(chained([*LOG.read_text().splitlines(), "9" * 18 + " - amends=1"]))
    refused("history", "add", "0.safetensors", saying="run out of numbers")


def test_room_for_half_a_line(rounds):
    before = LOG.read_bytes()

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 100,) * 2)

    command = ["history", "add", write_safetensors("4.safetensors", model_of(4))]
    refused(*command, saying=f"cannot write '{LOG}'", status=3, preexec_fn=limit_files)
    fx(*command)
    assert verify("--strict")["rounds"] == 5


def test_writers_at_once():
    paths = [write_safetensors(f"{n}.safetensors", model_of(n)) for n in range(6)]
    writers = [subprocess.Popen([FX, "history", "add", "-q", path]) for path in paths]
    assert [writer.wait() for writer in writers] == [0] * 6
    assert [entry["round"] for entry in entries()] == list("012345")
    assert verify("--strict")["rounds"] == 6
    hashes = fx("model", "hash", *paths).stdout.split()[::2]
    assert sorted(entry["fingerprint"] for entry in entries()) == sorted(hashes)


@pytest.mark.parametrize("key", ["pair", "pair.pub"])
def test_an_encrypting_plan_leaves_nothing_about_the_values(key):
    write_plan(ENCRYPTING)
    fx("key", "generate", "-o", "pair", "--pair")
    for number in range(3):
        add(number, "--key-file", key)
    stored = b"".join(path.read_bytes() for path in FOLDER.iterdir())
    for number in range(3):
        fingerprint = fingerprint_of(f"{number}.safetensors")
        for part in (fingerprint[:16], fingerprint[-16:]):
            raw = bytes.fromhex(part)
            assert not any(form in stored for form in (part.encode(), raw, raw[::-1]))
        values = model_of(number)["secret.weight"]
        assert values[100:104].tobytes() not in stored
        assert not any(values.view("u1")[400 + i : 464 : 4].tobytes() in stored for i in range(4))
        assert_identical(load(f"@{number}", "--key-file", "pair"), model_of(number))

    assert verify("--key-file", "pair", "--strict")["not_decoded"] == []
    assert verify("--key-file", "pair.pub")["not_decoded"] == ["@0", "@1", "@2"]
    assert "not checked: the values of 3 rounds" in fx("history", "verify").stdout
    verify("--strict", status=1)
    last = FOLDER / entries()[2]["file"]
    last.write_bytes(flipped(last.read_bytes(), 99))
    assert lost(verify(status=1)) == [2]


def test_a_new_key_needs_no_round_of_the_old_one():
    write_plan(ENCRYPTING)
    add(0, "--key-file", new_key("old"))
    add(1, "--key-file", "old", "--key-file", new_key("new"))
    assert_identical(load("@1", "--key-file", "new"), model_of(1))


def test_later_lines_are_not_covered(signed):
    assert verify(*SIGNER, "--strict")["signer"] == "operator.pub"
    add(4)
    add(1, "--metric", "loss=0")
    report = verify(*SIGNER, "--allow-additions")
    assert (report["added_since_signing"], report["changed_since_signing"]) == (["@4"], ["@1"])
    assert "added after signing: @4\n" in fx("history", "verify", *SIGNER, status=1).stdout
    fx("history", "sign", "--sign-key", "operator")
    verify(*SIGNER, "--strict")


def test_a_signed_history_that_is_pruned(signed):
    write_safetensors("other.safetensors", {"other": model_of(4)["secret.weight"] * 3})
    fx("history", "add", "other.safetensors", "--metric", "loss=0")
    fx("history", "prune", "--keep", 1, "--best", "loss", "--lower-is-better")
    report = verify(*SIGNER, "--allow-additions")
    assert (report["rounds"], report["changed_since_signing"]) == (1, ["@0", "@1", "@2", "@3"])


def test_only_a_signature_shows_a_log_that_was_made_anew(signed):
    text = LOG.read_text()
    for forged in (text.replace("loss=0.2", "loss=0.0").splitlines(), text.splitlines()[:3]):
        LOG.write_text(chained(forged))
        verify()
        report = verify(*SIGNER, status=1)
        assert "after it was signed" in report["error"] and report["signer"] is None


def test_a_signature_must_be_there_and_be_the_signers(signed):
    fx("key", "generate", "-o", "other", "--sign")
    refused("history", "verify", "--signer", "other.pub", saying="not a given signer")
    signature = Path(f"{LOG}.minisig")
    signature.write_text(signature.read_text().replace("rounds=4", "rounds=5"))
    refused("history", "verify", *SIGNER, saying="was altered")
    signature.unlink()
    refused("history", "verify", *SIGNER, saying="is not signed")


def test_damage_is_neither_signed_nor_excused(signed, rounds):
    rounds[3].unlink()
    assert lost(verify(*SIGNER, status=1)) == [3]
    said = fx("history", "sign", "--sign-key", "operator", status=1).stderr
    assert "nothing was signed" in said


def test_a_name_never_passes_to_an_earlier_run_through_damage(rounds):
    fx("history", "add", "1.safetensors", "--round", 3, "--metric", "loss=9")
    LOG.write_text(LOG.read_text().replace("loss=9", "loss=8"))
    refused("model", "hash", "@3", saying=["000005-round-3.pbuf", "another run of round 3"])
    assert_identical(load("@2"), model_of(2))
