"""Recording a stock OpenFL run, and going on with one."""

import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import (
    FX,
    assert_identical,
    fx,
    load,
    new_key,
    proto,
    refused,
    small_model,
    write_plan,
    write_safetensors,
)

INIT, BEST, LAST = (Path(f"save/{name}.pbuf") for name in ("init", "best", "last"))
KC = "{template: openfl.pipelines.KCPipeline}"
QUANTIZE = "{template: fx_pipelines.QuantizePipeline}"
ENCRYPTED = "{template: fx_pipelines.EncryptedPipeline, settings: {key_file: model.key}}"


def saved(number, tensors=None):
    """The bytes of a round as OpenFL saves it, or of its first few tensors."""
    model = dict(list(small_model(number).items())[:tensors])
    return proto.plain_model(model, number).SerializeToString()


def stopped_run(pipeline=None):
    write_plan(pipeline)
    new_key()
    for path, number in (INIT, 0), (BEST, 2), (LAST, 5):
        source = write_safetensors("source.safetensors", small_model(number))
        fx("model", "pack", "-i", source, "-o", path, "--round", number)


def init_round():
    (number,) = {tensor.round_number for tensor in proto.read(INIT).tensors}
    return number


@pytest.fixture
def watch():
    write_plan()
    INIT.write_bytes(saved(0))
    with subprocess.Popen(
        ["timeout", "60", FX, "history", "watch"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        assert "Watching" in process.stdout.readline()
        yield process
        process.terminate()


def wait_for(watch, words):
    for line in watch.stdout:
        if words in line:
            return
        assert "Added" not in line
    pytest.fail(f"never said {words!r}")


def test_watch_outlasts_a_paused_writer_and_a_bad_file(watch):
    with LAST.open("wb", buffering=0) as file:
        file.write(saved(1, tensors=2))
        wait_for(watch, "half written")
        file.write(saved(1)[file.tell() :])
    wait_for(watch, "Added round 1")
    LAST.write_bytes(saved(2)[:-5])
    wait_for(watch, "not recorded yet")
    LAST.unlink()
    LAST.write_bytes(saved(3))
    wait_for(watch, "Added round 3")
    for number in 1, 3:
        assert_identical(load(f"@{number}"), small_model(number))


def test_watch_needs_no_events(watch):
    # A write through a link in another folder raises no event in this one.
    Path("elsewhere").touch()
    os.link("elsewhere", LAST)
    for number in 1, 2:
        Path("elsewhere").write_bytes(saved(number))
        wait_for(watch, f"Added round {number}")


def stop(watch):
    (child,) = Path(f"/proc/{watch.pid}/task/{watch.pid}/children").read_text().split()
    os.kill(int(child), signal.SIGTERM)
    return watch.wait()


def test_watch_records_the_final_round_when_stopped(watch):
    LAST.write_bytes(saved(1))
    assert stop(watch) == 0
    assert_identical(load("@1"), small_model(1))


def test_watch_fails_if_it_cannot_record_the_final_round(watch):
    LAST.write_bytes(saved(1, tensors=2))
    assert stop(watch) == 1


def test_watch_reports_a_gap(watch):
    LAST.write_bytes(saved(1))
    wait_for(watch, "Added round 1")
    LAST.write_bytes(saved(4))
    assert stop(watch) == 3
    said = watch.stdout.read()
    assert "between rounds 1 and 4" in said and "lacks 2 rounds" in said
    assert_identical(load("@4"), small_model(4))


def test_once_takes_only_a_file_that_is_known_to_be_whole():
    write_plan()
    LAST.write_bytes(saved(1))
    refused("history", "watch", "--once", saying="no init file")
    fx("history", "add", "last")
    LAST.write_bytes(saved(2, tensors=2))
    refused("history", "watch", "--once", saying="half written")
    LAST.write_bytes(saved(2))
    fx("history", "watch", "--once")
    assert_identical(load("@2"), small_model(2))


@pytest.mark.parametrize("pipeline", [None, KC, QUANTIZE, ENCRYPTED])
def test_resume_keeps_everything_and_changes_no_value(pipeline):
    stopped_run(pipeline)
    init, best, last = load("init"), load("best"), load("last")
    assert "last-ahead" in fx("plan", "validate", status=None).stdout
    said = fx("workspace", "resume").stdout
    assert all(words in said for words in ("@0.1", "@2.1", "forgets", "with round 5"))
    assert INIT.read_bytes() == LAST.read_bytes()
    assert "last-ahead" not in fx("plan", "validate", status=None).stdout
    assert_identical(load("@0.1"), init)
    assert_identical(load("@2.1"), best)

    fx("workspace", "resume", "--round", 6)
    assert init_round() == 6
    assert_identical(load("init"), last)
    refused("workspace", "resume", saying="behind")


@pytest.mark.parametrize("pipeline", [None, QUANTIZE, ENCRYPTED])
def test_any_model_goes_in_exactly(pipeline):
    stopped_run(pipeline)
    other = write_safetensors("other.safetensors", small_model(9))
    fx("history", "add", other, "--round", 2)
    for source, number in ("@2", 2), (other, 5):
        assert "@2.2" in fx("workspace", "resume", "--from", source).stdout
        assert init_round() == number
        assert_identical(load("init"), small_model(9))
        assert ("encrypted" in fx("model", "inspect", "init").stdout) == (pipeline == ENCRYPTED)
    assert_identical(load("@2"), small_model(9))


@pytest.mark.parametrize("pipeline", [None, ENCRYPTED])
def test_what_is_written_needs_no_other_key_than_the_plans(pipeline):
    stopped_run(pipeline)
    init, last = load("init"), load("last")
    spec = f"encrypted:key_file={new_key('other.key')}"
    fx("model", "pack", "-i", "last", "-o", "other.pbuf", "--pipeline", spec)
    keys = "--key-file", "other.key", "--key-file", "model.key"
    if not pipeline:
        refused("workspace", "resume", "--from", "other.pbuf", *keys, saying="plain")
        return
    fx("workspace", "resume", "--from", "other.pbuf", *keys)
    assert_identical(load("init"), last)
    assert_identical(load("@0.1"), init)


def test_a_key_from_the_environment_stands_in_for_the_plans(monkeypatch):
    stopped_run(ENCRYPTED)
    monkeypatch.setenv("FX_KEY_FILE", str(Path("model.key").rename("mounted.key")))
    fx("history", "watch", "--once")
    fx("workspace", "resume", "--from", "@5", "--round", 6)
    assert_identical(load("init"), load("last"))


@pytest.mark.parametrize("pipeline", [None, KC])
def test_a_change_of_values_is_refused_with_a_way_out(pipeline):
    stopped_run(pipeline)
    finer = {name: array.astype(np.float64) / 3 for name, array in small_model().items()}
    other = write_safetensors("other.safetensors", finer)
    refused("workspace", "resume", "--from", other, saying="changing its values")
    fx("model", "pack", "-i", other, "-o", "start.pbuf", "--dtype", "float32")
    fx("workspace", "resume", "--from", "start.pbuf", "--round", 5)
    assert_identical(load("init"), load("start.pbuf"))


def test_what_resume_keeps_does_not_set_the_numbering_back():
    stopped_run()
    fx("history", "add", "last")
    fx("workspace", "resume")
    source = write_safetensors("next.safetensors", small_model(6))
    assert "Added round 6" in fx("history", "add", source).stdout


def test_a_crash_that_cut_last_short():
    stopped_run()
    LAST.write_bytes(saved(5, tensors=2))
    refused("workspace", "resume", saying=["half written", "--from"])
    assert "a copy is kept" in fx("workspace", "resume", "--from", "best").stderr
    assert Path("local_state/last.old-1.pbuf").read_bytes() == saved(5, tensors=2)
    assert init_round() == 2


@pytest.mark.parametrize("pipeline", [None, ENCRYPTED])
def test_resuming_from_a_round_again_takes_the_same_model(pipeline):
    stopped_run(pipeline)
    fx("history", "add", write_safetensors("good.safetensors", small_model(7)), "--round", 5)
    for _ in range(2):
        fx("workspace", "resume", "--from", "@5")
        assert_identical(load("init"), small_model(7))
    assert_identical(load("@5.2"), small_model(5))


def test_resuming_again_from_a_model_that_was_only_set_aside():
    stopped_run()
    fx("workspace", "resume")
    fx("model", "pack", "-i", "best", "-o", INIT, "--round", 0, "--force")
    for _ in range(2):
        fx("workspace", "resume", "--from", "@0")
        assert_identical(load("init"), small_model(0))
