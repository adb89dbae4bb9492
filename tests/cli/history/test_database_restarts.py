"""A workspace whose run is in OpenFL's tensor.db: saving, watching, resuming and editing."""

import shlex
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import (
    FX,
    assert_identical,
    fx,
    fx_json,
    load,
    new_key,
    proto,
    refused,
    small_model,
    tensor_db,
)
from support.tensor_db import PATH

PLAN = Path("plan/plan.yaml")
INIT, BEST, LAST = (Path(f"save/{name}.pbuf") for name in ("init", "best", "last"))
ASIDE = Path(f"{PATH}.old-1")
ROUNDS = "aggregator.settings.rounds_to_train"
ENCRYPTED = "{template: fx_pipelines.EncryptedPipeline, settings: {key_file: model.key}}"


def save(path, number):
    path.write_bytes(proto.plain_model(small_model(number), number).SerializeToString())


def workspace(settings="", pipeline="{template: openfl.pipelines.NoCompressionPipeline}"):
    for folder in ("plan", "save", "local_state"):
        Path(folder).mkdir(exist_ok=True)
    Path("requirements.txt").write_text("openfl==1.9\n")
    PLAN.write_text(
        "aggregator:\n  defaults: plan/defaults/aggregator.yaml\n"
        f"  settings: {{rounds_to_train: 3, {settings}}}\n"
        f"compression_pipeline: {pipeline}\n"
    )
    save(INIT, 0)


def run(rounds=3):
    """Leaves what OpenFL does after that many rounds."""
    digest = fx("plan", "hash").stdout.split()[0]
    tensor_db.write(range(rounds), origin=f"aggregator_plan.yaml_{digest[:8]}")
    save(BEST, 1)
    save(LAST, rounds - 1)
    return PATH.read_bytes()


@pytest.fixture
def finished():
    workspace()
    return run()


def assert_restarts_from(number, database):
    assert not PATH.exists()
    assert ASIDE.read_bytes() == database
    assert {tensor.round_number for tensor in proto.read(INIT).tensors} == {number}
    assert_identical(load(INIT), small_model(number))
    for name, kept in ("@0.1", 0), ("@1.1", 1), ("@2", 2), ("@3", 3):
        assert_identical(load(name), small_model(kept))


def findings(*options):
    report = fx_json("plan", "validate", "--json", *options, status=None)
    rules = "state-file state-path last-ahead stale-database plain-database".split()
    return [(f["severity"], f["rule"]) for f in report["findings"] if f["rule"] in rules]


@pytest.mark.parametrize("last", [["-i", "last"], ["--input=save/last.pbuf"]])
def test_saving_last_gives_the_command_for_the_result(finished, last):
    said = fx("model", "save", *last, "-o", "it's last.npz", status=1).stderr
    assert "is round 2, and the run's result is round 3" in said
    fx(*shlex.split(said.split("take that result: ")[1].splitlines()[0])[1:])
    assert_identical(load("it's last.npz"), small_model(3))
    assert_identical(load("last", "--allow", "old-round"), small_model(2))
    assert not fx("model", "save", "-i", "best", "-o", "best.npz").stderr


def test_watch_keeps_the_final_round_as_soon_as_it_is_there():
    workspace()
    command = ["timeout", "60", FX, "history", "watch"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        assert "Watching" in watch.stdout.readline()
        run()
        assert "Added round 2" in watch.stdout.readline()
        assert "Added round 3" in watch.stdout.readline()
        watch.send_signal(signal.SIGTERM)
        assert not watch.stdout.read()
    assert_identical(load("@3"), small_model(3))


def test_watch_keeps_the_result_of_a_stopped_run():
    workspace()
    run(2)
    fx("history", "watch", "--once")
    assert_identical(load("@2"), small_model(2))


def test_resume_goes_on_from_the_database(finished):
    assert str(ASIDE) in fx("workspace", "resume").stdout
    assert_restarts_from(3, finished)


@pytest.mark.parametrize(("source", "number"), [("best", 1), ("last", 2), (f"{PATH}@0", 0)])
def test_resume_goes_back(finished, source, number):
    assert f"round {number}." in " ".join(
        fx("workspace", "resume", "--from", source).stdout.split()
    )
    assert_restarts_from(number, finished)


def test_a_widened_counter_resumes_as_the_sites_would_get_it():
    workspace()
    np.savez("first.npz", count=np.float32(0))
    fx("model", "pack", "-i", "first.npz", "--force")
    tensor_db.write([0], lambda number: {"count": np.array(number / 3)})
    fx("workspace", "resume")
    assert_identical(load(INIT), {"count": np.array(1 / 3, "f4")})


def test_no_database_replaces_another(finished):
    fx("workspace", "resume")
    later = tensor_db.write([3]).read_bytes()
    fx("workspace", "resume")
    assert (ASIDE.read_bytes(), Path(f"{PATH}.old-2").read_bytes()) == (finished, later)


@pytest.mark.parametrize("command", [["workspace", "resume"], ["plan", "set", ROUNDS, 4]])
def test_the_database_of_a_running_aggregator_stays(finished, command):
    with PATH.open("rb"):
        refused(*command, saying="stop the aggregator")


@pytest.mark.parametrize("command", [["workspace", "resume"], ["plan", "set", ROUNDS, 4]])
def test_a_half_written_database_is_left_only_on_request(finished, command):
    Path(f"{PATH}-journal").write_bytes(b"\xd9\xd5\x05\xf9")
    refused(*command, saying="resume --from last")
    fx("workspace", "resume", "--from", "last")
    assert sorted(PATH.parent.glob("tensor.db*")) == [ASIDE, Path(f"{ASIDE}-journal")]
    assert_identical(load(INIT), small_model(2))


def test_raising_the_rounds_goes_on_from_the_result(finished):
    result = fx("plan", "set", ROUNDS, 4)
    assert result.stdout == f"Set {ROUNDS} in {PLAN}\n"
    assert "will begin with round 3" in result.stderr
    assert "quit at once" not in result.stderr
    assert_restarts_from(3, finished)
    assert findings() == []


def test_other_edits_that_change_the_hash():
    workspace()
    collaborator = "{template: openfl.component.Collaborator, settings: {delta_updates: true}}"
    PLAN.write_text(f"{PLAN.read_text()}collaborator: {collaborator}\n")
    database = run()
    fx("plan", "upgrade", "--to", "1.8", "--dry-run", status=None)
    assert PATH.exists()
    fx_json("plan", "validate", "--fix", "--json", status=None)
    assert "use_delta_updates" in PLAN.read_text()
    assert_restarts_from(3, database)


def test_upgrading():
    workspace()
    PLAN.write_text(PLAN.read_text() + "network: {defaults: plan/defaults/network.yaml}\n")
    Path("requirements.txt").write_text("openfl==1.8\n")
    database = run()
    assert "stale-database" not in fx("plan", "upgrade", "--to", "1.9", status=None).stdout
    assert_restarts_from(3, database)


def test_an_edit_that_keeps_or_restores_the_hash_moves_nothing(finished):
    fx("plan", "set", ROUNDS, 3)
    assert findings() == [("note", "last-ahead")]
    PLAN.write_text(PLAN.read_text().replace("train: 3", "train: 4"))
    assert findings() == [("error", "stale-database")]
    fx("plan", "set", ROUNDS, 3)
    assert PATH.read_bytes() == finished
    assert_identical(load(INIT), small_model(0))


def test_a_new_init_file_is_the_start(finished):
    save(Path("save/other.pbuf"), 0)
    said = fx("plan", "set", "aggregator.settings.init_state_path", "save/other.pbuf").stderr
    assert "will begin from the init file" in said
    assert ASIDE.read_bytes() == finished
    assert_identical(load(INIT), small_model(0))


def test_an_edit_is_refused_if_the_result_would_change():
    workspace(pipeline="{template: openfl.pipelines.KCPipeline}")
    run()
    refused("plan", "set", ROUNDS, 4, saying="without changing its values")


def test_an_encrypting_plan_must_turn_the_database_off():
    workspace(pipeline=ENCRYPTED)
    new_key()
    database = run()
    for path in INIT, BEST, LAST:
        fx("model", "pack", "-i", path, "-o", path, "--force", "--allow", "old-round")
    assert ("error", "plain-database") in findings()
    assert ("error", "plain-database") not in findings("--openfl", "1.7")
    assert_identical(load(PATH), small_model(3))
    fx("plan", "set", "aggregator.settings.persist_checkpoint", "false")
    assert findings() == [("warning", "plain-database")]
    assert ASIDE.read_bytes() == database
    assert small_model(3)["fc.bias"].tobytes()[:16] not in INIT.read_bytes()
    assert_identical(load(INIT), small_model(3))


@pytest.mark.parametrize("path", [PATH, ASIDE])
@pytest.mark.parametrize(
    "setting", ["persist_checkpoint: false}", "}\n  template: fx_pipelines.openfl.Aggregator"]
)
def test_an_earlier_database_in_the_clear_is_found(path, setting):
    workspace(pipeline=ENCRYPTED)
    PLAN.write_text(PLAN.read_text().replace("}", setting, 1))
    INIT.unlink()
    tensor_db.write([0]).rename(path)
    assert f"'{path}' holds an earlier run" in fx("plan", "validate", status=None).stdout
    path.write_bytes(path.read_bytes()[:-1])
    assert findings() == [("warning", "plain-database")]
    path.rename(f"{path}.gpg")
    assert findings() == []


@pytest.mark.parametrize("key", ["persistent_db_path", "best_state_path", "last_state_path"])
def test_a_missing_folder_is_an_error_where_a_run_could_start(key):
    workspace(f"{key}: absent/file")
    assert findings() == [("error", "state-path")]
    INIT.unlink()
    assert findings() == []
