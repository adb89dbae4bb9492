"""With fx's classes in the plan, whole models are exact though the pipeline is lossy."""

from pathlib import Path

import numpy as np
import pytest

from support import assert_identical, fx, fx_json, gaussian, new_key
from support.plans import findings

MODEL = {"w": gaussian(5000), "thirds": np.arange(5000) / 3, "mask": np.array([True, False])}


@pytest.fixture(autouse=True)
def workspace(own_folder):
    fx("workspace", "create", "--prefix", ".", "--template", "federation")
    if not Path("keys/model.key").exists():
        new_key("keys/model.key")
    np.savez("model.npz", **MODEL)


def pipeline_of(name):
    return fx_json("model", "inspect", name, "--json")["pipeline"]["name"]


def assert_exact(name, model=MODEL):
    assert pipeline_of(name) == "zstd+encrypted"
    fx("model", "verify", name, "--strict")
    fx("model", "save", "-i", name, "-o", "back.npz", "--strict", "--force")
    assert_identical(dict(np.load("back.npz")), model)


def state_findings():
    return [each["message"] for each in findings() if ".pbuf" in each["message"]]


def test_the_init_file_is_exact_and_may_hold_what_sites_never_send():
    assert fx("model", "pack", "-i", "model.npz").stderr == ""
    assert_exact("init")
    assert state_findings() == []


def test_save_and_aggregate_write_exact_protos():
    fx("model", "pack", "-i", "model.npz")
    fx("model", "save", "-i", "init", "-o", "saved.pbuf")
    assert_exact("saved.pbuf")
    fx("model", "aggregate", "init", "saved.pbuf", "-o", "average.pbuf")
    assert_exact("average.pbuf")


def test_a_difference_stays_lossy():
    fx("model", "pack", "-i", "model.npz")
    np.savez("next.npz", **{**MODEL, "w": MODEL["w"] + gaussian(5000, seed=9) / 100})
    fx("model", "pack", "-i", "next.npz", "--base", "init", "-o", "update.pbuf")
    assert pipeline_of("update.pbuf") == "quantize+encrypted"
    fx("model", "verify", "update.pbuf", "--base", "init", "--strict")


def test_a_lossy_init_file_can_be_asked_for_and_is_reported():
    fx("model", "pack", "-i", "model.npz", "--pipeline", "quantize+encrypted")
    (message,) = state_findings()
    assert "the run would start from a lossy copy" in message


def test_resume_keeps_the_files_exact():
    fx("model", "pack", "-i", "model.npz")
    fx("model", "pack", "-i", "model.npz", "-o", "save/best.pbuf", "--round", "2")
    fx("model", "pack", "-i", "model.npz", "-o", "save/last.pbuf", "--round", "3")
    assert "last-ahead" not in fx("plan", "validate", status=None).stdout
    result = fx("workspace", "resume")
    assert result.stderr == ""
    assert "forgets" not in result.stdout and "watch" not in result.stdout
    assert Path("save/init.pbuf").read_bytes() == Path("save/last.pbuf").read_bytes()
    fx("workspace", "resume", "--from", "model.npz")
    assert_exact("init")


def test_stock_classes_keep_the_lossy_stage():
    plan = Path("plan/plan.yaml")
    plan.write_text(plan.read_text().replace("fx_pipelines.openfl.", "openfl.component."))
    assert "never send" in fx("model", "pack", "-i", "model.npz", status=1).stderr
    fx("model", "pack", "-i", "model.npz", "--allow", "held-out")
    assert pipeline_of("init") == "quantize+encrypted"
