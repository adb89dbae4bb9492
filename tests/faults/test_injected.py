"""Each allocation, write and read fails in turn, and signals come at each write. inject.c does it.

Afterwards the old output is whole or the new one is, and no other file is left.
"""

import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import CHUNK, FX, IS_SANITIZED, fx, gaussian, history, pack, write_safetensors

FAULTY = FX + "-faulty"
OLD = b"the old output"
BASES = "--base step.pbuf --base in.npz --key-file key"
FAILURES = [(calls, "fail") for calls in ("alloc", "write", "read")]
TERMINATION, KILL = ("write", int(signal.SIGTERM)), ("write", int(signal.SIGKILL))

WRITING = [
    "model pack -i in.safetensors -o out.pbuf --pipeline zstd",
    "model pack -i in.pt -o out.pbuf --pipeline quantize:bits=4+encrypted --recipient key.pub",
    "model pack -i in.npz -o out.pbuf --pipeline kc",
    "model pack -i eden.pbuf -o out.pbuf --pipeline none",
    "model save -i sealed.pbuf -o out.safetensors --key-file key",
    "model save -i kc.pbuf -o out.pt --like in.npz --exclude steps",
    "model save -i sealed.pbuf -o out.npz --key-file key --dtype float16",
    "model aggregate in.npz kc.pbuf -o out.pbuf --method geometric-median --pipeline zstd",
    "model pack -i in.npz -o out.pbuf --pipeline eden",
    "model pack -i next.safetensors -o out.pbuf --base in.npz --pipeline zstd",
    f"model pack -i in.pt -o out.pbuf --pipeline quantize:bits=1+encrypted {BASES}",
    f"model save -i back.pbuf -o out.safetensors {BASES}",
    "model save -i next.safetensors -o out.pt --into in.pt",
]
KERAS = "model save -i in.npz -o out.h5 --add-prefix layer/"
READING = [
    "model inspect sealed.pbuf --stats --histogram w --key-file key",
    "model verify kc.pbuf --json --like in.npz",
    f"model verify back.pbuf --json {BASES}",
    "model diff in.npz in.safetensors",
    "plan validate --format sarif -p study",
    "plan print -p study",
    "plan hash -p study",
]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    os.chdir(tmp_path_factory.mktemp("inputs"))
    tensors = {"w": gaussian(CHUNK + 9), "b": np.zeros(900, "f4"), "steps": np.array(7, "f4")}
    write_safetensors("in.safetensors", tensors)
    for name in ("in.pt", "in.npz"):
        fx("model", "save", "-i", "in.safetensors", "-o", name)
    fx("key", "generate", "-o", "key", "--pair")
    fx("workspace", "create", "--prefix", "study")
    pack(tensors, "zstd+encrypted", "--key-file", "key", to="sealed.pbuf")
    pack(tensors, "kc", to="kc.pbuf")
    pack(tensors, "eden", to="eden.pbuf")
    moved = {**tensors, "w": tensors["w"] + gaussian(CHUNK + 9, seed=1) / 100}
    write_safetensors("next.safetensors", moved)
    pack(moved, "quantize+encrypted", "--base", "in.npz", "--key-file", "key", to="step.pbuf")
    pack(tensors, "zstd", *BASES.split(), to="back.pbuf")
    return Path.cwd()


@pytest.fixture(autouse=True)
def in_a_copy(inputs, tmp_path, own_folder):
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)


def start(command, fault):
    leaks = f"suppressions={Path(__file__).with_name('leaks.txt')}:print_suppressions=0"
    env = {**os.environ, "FAULT": fault, "LSAN_OPTIONS": leaks}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    if fault.startswith("alloc") and IS_SANITIZED:
        command += " --threads 1"  # ASan itself must allocate as a thread starts.
    return subprocess.Popen([FAULTY, *command.split()], env=env, text=True, **pipes)


def each_fault(command, calls, action, record, reset=lambda: None):
    """Yields the status, stdout and stderr of a run for each call in turn."""
    for number in itertools.count(1):
        reset()
        with start(command, f"{calls} {number} {action}") as process:
            printed, said = process.communicate(timeout=60)
        if "fault injected" not in said:
            assert number > 1 and process.returncode == 0, said
            record("faults", number - 1)
            return
        assert process.returncode <= 0 or "fx: error:" in said, (number, said)
        yield process.returncode, printed, f"call {number}: {said}"


def statuses_after(action):
    """fx may get by without what failed, and a signal must end it."""
    return (0, 3) if action == "fail" else (-action,)


def check_writing(command, calls, action, record):
    output = Path(command.split(" -o ")[1].split()[0])
    fx(*command.split())
    right = output.rename("right" + output.suffix)
    output.touch()
    names = set(os.listdir())

    def reset():
        output.write_bytes(OLD)

    for status, _, said in each_fault(command + " --force", calls, action, record, reset):
        assert status in statuses_after(action), said
        content = output.read_bytes()
        if (content != OLD or status == 0) and content != right.read_bytes():
            fx("model", "diff", output, right, *BASES.split())
        for name in set(os.listdir()) - names:
            assert status == -signal.SIGKILL and name.endswith(".tmp"), said
            os.remove(name)


@pytest.mark.parametrize("command", WRITING)
@pytest.mark.parametrize("calls", ["alloc", "write", "read"])
def test_failures_while_writing(command, calls, record_property):
    check_writing(command, calls, "fail", record_property)


def test_a_full_disk_under_hdf5(record_property):
    check_writing(KERAS, "write", "fail", record_property)


@pytest.mark.parametrize("command", [WRITING[0], WRITING[4], WRITING[8], KERAS])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signals_while_writing(command, number, record_property):
    check_writing(command, "write", int(number), record_property)


@pytest.mark.parametrize(("calls", "action"), [*FAILURES, TERMINATION, KILL])
@pytest.mark.parametrize(
    "verb",
    [
        "pack -i in.safetensors --residual kept --pipeline quantize:bits=1+encrypted",
        "aggregate in.safetensors --optimizer sgd --state kept --pipeline encrypted",
    ],
    ids=["residual", "state"],
)
def test_a_kept_file_and_its_output_change_together(verb, calls, action, record_property):
    command = f"model {verb} --base kc.pbuf -o out.pbuf --force --key-file key --round "
    paths = [Path("out.pbuf"), Path("kept")]

    def fingerprints():
        printed = fx("model", "hash", *paths, "--base", "kc.pbuf", "--key-file", "key").stdout
        return printed.split()[::2]

    fx(*(command + "1").split())
    old = [path.read_bytes() for path in paths]
    fx(*(command + "2").split())
    right, names = fingerprints(), set(os.listdir())

    def reset():
        for path, content in zip(paths, old, strict=True):
            path.write_bytes(content)

    for status, _, said in each_fault(command + "2", calls, action, record_property, reset):
        assert status in statuses_after(action), said
        changed = [path.read_bytes() != content for path, content in zip(paths, old, strict=True)]
        if status == -signal.SIGKILL:
            assert changed != [True, False], said
            fx(*(command + "2").split())
        elif status >= 0:
            assert changed == [status == 0] * 2, said
        if status == -signal.SIGKILL or any(changed):
            assert fingerprints() == right, said
        for name in set(os.listdir()) - names:
            assert status == -signal.SIGKILL and name.endswith((".tmp", ".old")), said
            assert name.startswith(".out") or os.stat(name).st_mode & 0o077 == 0
            os.remove(name)


def pack_round(number, kept="kept"):
    given = f"-i next.safetensors --base in.npz --round {number} --residual {kept}"
    return f"model pack {given} -o {kept}-{number}.pbuf --pipeline quantize:bits=1"


def stopped_while_writing(command):
    for number in range(1, 100):
        process = start(command, f"write {number} {int(signal.SIGSTOP)}")
        os.waitpid(process.pid, os.WUNTRACED)
        if list(Path().glob(".kept.*.tmp")):
            return process
        with process:
            process.kill()
    raise AssertionError("it never began to write")


def wait_until_blocked(process):
    while f" {process.pid} " not in Path("/proc/locks").read_text():
        assert process.poll() is None


def test_a_second_user_of_a_residual_waits_for_the_first():
    for number in (1, 2, 3):
        fx(*pack_round(number, "right").split())
    fx(*pack_round(1).split())
    with stopped_while_writing(pack_round(2)) as first, start(pack_round(3), "") as second:
        try:
            wait_until_blocked(second)
        finally:
            first.send_signal(signal.SIGCONT)
        assert (first.wait(), second.wait()) == (0, 0)
    assert Path("kept").read_bytes() == Path("right").read_bytes()


def test_of_two_first_users_of_a_residual_one_fails():
    with stopped_while_writing(pack_round(1)) as first:
        fx(*pack_round(2).split())
        kept = Path("kept").read_bytes()
        first.send_signal(signal.SIGCONT)
        assert first.wait() == 1 and "already exists" in first.stderr.read()
    assert Path("kept").read_bytes() == kept
    assert not Path("kept-1.pbuf").exists()


@pytest.mark.parametrize("command", READING)
def test_a_lack_of_memory_never_changes_an_answer(command, record_property):
    right = fx(*command.split()).stdout
    for status, printed, said in each_fault(command, "alloc", "fail", record_property):
        assert status == 3 or (status, printed) == (0, right), said


@pytest.mark.parametrize("calls", ["alloc", "write"])
@pytest.mark.parametrize(
    ("command", "count"),
    [
        ("key generate -o new/key --pair", 3),
        ("key generate -o new/key --sign", 2),
        ("workspace create --prefix new -q", 6),
    ],
)
def test_several_files_come_together_or_not_at_all(command, count, calls, record_property):
    def reset():
        shutil.rmtree("new", ignore_errors=True)

    for status, _, said in each_fault(command, calls, "fail", record_property, reset):
        files = [path for path in Path("new").rglob("*") if path.is_file()]
        assert (status, len(files)) in [(3, 0), (0, count)], said


@pytest.mark.parametrize(("calls", "action"), [*FAILURES, TERMINATION, KILL])
def test_a_signature_is_the_old_one_or_the_new(calls, action, record_property):
    fx("key", "generate", "-o", "signing", "--sign")
    command = f"model sign step.pbuf --sign-key signing --force {BASES}"
    fx(*command.split())
    output = Path("step.pbuf.minisig")
    right, names = output.read_bytes(), set(os.listdir())

    def reset():
        output.write_bytes(OLD)

    for status, _, said in each_fault(command, calls, action, record_property, reset):
        assert status in statuses_after(action), said
        assert output.read_bytes() in ([right] if status == 0 else [OLD, right]), said
        for name in set(os.listdir()) - names:
            assert status == -signal.SIGKILL and name.endswith(".tmp"), said
            os.remove(name)


@pytest.mark.parametrize("calls", ["alloc", "read"])
def test_no_fault_passes_a_file_that_was_not_the_signed_one(calls, record_property):
    fx("key", "generate", "-o", "signing", "--sign")
    fx("model", "sign", "in.safetensors", "--sign-key", "signing")
    command = "model verify in.safetensors --signer signing.pub --json"
    right = fx(*command.split()).stdout
    for status, printed, said in each_fault(command, calls, "fail", record_property):
        assert status in (1, 3) or (status, printed) == (0, right), said

    shutil.copy("next.safetensors", "in.safetensors")
    for number in itertools.count(1):
        with start(command, f"{calls} {number} fail") as process:
            said = process.communicate(timeout=60)[1]
        assert process.returncode in (1, 3), said
        if "fault injected" not in said:
            break


@pytest.mark.parametrize("name", ["in.safetensors", "in.pt", "in.npz", "kc.pbuf", "sealed.pbuf"])
def test_an_input_that_shrinks(name, inputs, record_property):
    def reset():
        shutil.copy(inputs / name, name)

    command = f"model save -i {name} -o out.safetensors --key-file key --threads 1"
    for status, _, said in each_fault(command, "read", "shrink", record_property, reset):
        assert status == 3 and "changed while" in said, said
        assert sorted(os.listdir()) == sorted(os.listdir(inputs))


@pytest.mark.parametrize("command", [WRITING[8], WRITING[10]])
def test_a_base_that_shrinks(command, inputs, record_property):
    def reset():
        shutil.copytree(inputs, ".", dirs_exist_ok=True)

    for status, _, said in each_fault(
        command + " --threads 1", "read", "shrink", record_property, reset
    ):
        assert status == 3 and "changed while" in said, said
        assert sorted(os.listdir()) == sorted(os.listdir(inputs))


@pytest.mark.parametrize(("option", "status", "winner"), [("--force", 0, "zstd"), ("", 1, "none")])
def test_two_writers_of_one_output(option, status, winner):
    command = f"model pack -i in.safetensors -o out.pbuf {option} --pipeline "
    with start(command + "zstd", f"write 2 {int(signal.SIGSTOP)}") as first:
        os.waitpid(first.pid, os.WUNTRACED)
        fx(*(command + "none").split())
        first.send_signal(signal.SIGCONT)
        assert first.wait() == status
    assert f"({winner}," in fx("model", "verify", "out.pbuf", "--like", "in.npz").stdout
    assert not list(Path().glob(".*.tmp"))


@pytest.mark.parametrize(("calls", "action"), [*FAILURES, KILL])
@pytest.mark.parametrize("earlier", [0, 2])
def test_adding_a_round_never_costs_an_earlier_one(earlier, calls, action, record_property):
    history.FOLDER.mkdir(parents=True)
    for number in range(earlier):
        history.add(number)
    shutil.copytree(history.FOLDER, "before")
    write_safetensors("new.safetensors", history.model_of(earlier))
    command = f"history add new.safetensors --round {earlier} --metric loss=1"

    def reset():
        shutil.rmtree(history.FOLDER)
        shutil.copytree("before", history.FOLDER)

    for status, _, said in each_fault(command, calls, action, record_property, reset):
        assert status in statuses_after(action), said
        for path in Path("before").iterdir():
            assert (history.FOLDER / path.name).read_bytes().startswith(path.read_bytes()), said
        assert status != 0 or len(history.entries()) == earlier + 1, said
        fx(*command.split())
        report = history.verify()
        assert report["rounds"] == earlier + 1, said
        assert status < 0 or not report["strays"], said


@pytest.mark.parametrize(("calls", "action"), [*FAILURES, KILL])
def test_signing_a_history_leaves_a_sound_signature(calls, action, record_property):
    fx("key", "generate", "-o", "operator", "--sign")
    command = "history sign --sign-key operator"
    history.add(0)
    fx(*command.split())
    history.add(1)
    for status, _, said in each_fault(command, calls, action, record_property):
        assert status in statuses_after(action), said
        assert history.verify("--signer", "operator.pub", "--allow-additions")["rounds"] == 2, said
