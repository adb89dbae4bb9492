"""Real federations: an aggregator and two collaborators on loopback, for three rounds."""

import importlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import yaml

from support import FX, ROOT, fx, fx_json, new_key

HERE = Path(__file__).parent


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def prepare(template):
    fx("workspace", "create", "--prefix", ".", "--template", template)
    shutil.copytree(HERE / "src", "src")
    new_key("keys/model.key")
    plan = yaml.safe_load(Path("plan/plan.yaml").read_text())
    plan["aggregator"]["settings"]["rounds_to_train"] = 3
    plan["task_runner"]["template"] = "src.learner.Runner"
    plan["data_loader"] = {"template": "src.learner.Loader", "settings": {"batch_size": 128}}
    plan["network"]["settings"] = {
        "agg_addr": "127.0.0.1",
        "agg_port": free_port(),
        "use_tls": False,
    }
    if template == "quantize":
        plan["compression_pipeline"]["settings"]["bits"] = 4
    Path("plan/plan.yaml").write_text(yaml.safe_dump(plan))

    Path("bin").mkdir()
    Path("bin/fx").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{HERE}/openfl_fx.py" "$@"\n')
    Path("bin/fx").chmod(0o755)
    return {
        **os.environ,
        "PATH": f"{Path('bin').resolve()}:{os.environ['PATH']}",
        "PYTHONPATH": f"{ROOT}/pipelines/python:{os.environ.get('PYTHONPATH', '')}",
        "no_proxy": "127.0.0.1",
    }


def federate(env, afresh=True):
    """Through this fx, which hands each command over."""
    if afresh:
        subprocess.run([FX, "plan", "initialize", "-a", "127.0.0.1"], env=env, check=True)
    commands = ["aggregator start", "collaborator start -n site-a", "collaborator start -n site-b"]
    parties = [subprocess.Popen([FX, *command.split()], env=env) for command in commands]
    try:
        # If one fails, the others would wait for it forever.
        while None in (statuses := [party.poll() for party in parties]) and not any(statuses):
            time.sleep(0.5)
        assert statuses == [0, 0, 0]
    finally:
        for party in parties:
            party.kill()


def accuracy(path):
    spec = importlib.util.spec_from_file_location("learner", HERE / "src/learner.py")
    learner = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(learner)
    model = torch.nn.ModuleDict({"layers": learner.network()}).eval()
    model.load_state_dict(torch.load(path, weights_only=True)["model_state_dict"])
    images, labels = learner.examples("t10k")
    with torch.no_grad():
        return float((model["layers"](torch.tensor(images)).argmax(1).numpy() == labels).mean())


def outcome(template):
    federate(prepare(template))
    fx("model", "verify", "--strict")
    fx("model", "save", "-i", "best", "-o", "model.pt", "--strict")
    best = fx_json("model", "inspect", "best", "--json")
    assert best["pipeline"]["name"] == template
    traffic = json.loads(Path("traffic.json").read_text())
    result = {"accuracy": accuracy("model.pt"), "best.pbuf": best["size"], **traffic}
    print("outcome of", template, result)
    return result


@pytest.fixture(scope="module")
def uncompressed(tmp_path_factory):
    os.chdir(tmp_path_factory.mktemp("none"))
    return outcome("none")


@pytest.mark.parametrize(
    ("template", "share"), [("zstd", 0.86), ("quantize", 0.2), ("encrypted", 1.02)]
)
def test_federation(uncompressed, template, share):
    result = outcome(template)
    assert uncompressed["accuracy"] > 0.8
    assert abs(result["accuracy"] - uncompressed["accuracy"]) < 0.01
    assert result["up"] < share * uncompressed["up"]


def test_a_watched_run_resumes():
    env = prepare("quantize")
    with subprocess.Popen([FX, "history", "watch"]) as watch:
        try:
            federate(env)
            fx("workspace", "resume", "--from", "@1")
            federate(env, afresh=False)
        finally:
            watch.terminate()
    assert watch.returncode == 0
    rounds = map(json.loads, fx("history", "list", "--json").stdout.splitlines())
    results = [each["round"] for each in rounds if not each["label"]]
    assert results[:3] == [0, 1, 2] and results[3:] in ([1, 2], [2])
    fx("model", "save", "-i", "@2", "-o", "model.pt")
    assert accuracy("model.pt") > 0.75
