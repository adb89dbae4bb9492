"""Real federations: an aggregator and two collaborators on loopback, for three rounds."""

import importlib
import json
import os
import subprocess

import pytest
import torch

from support import FX, fx, fx_json, parties
from support.parties import HERE, federate, traffic


def prepare(template):
    def adjust(plan):
        if template == "quantize":
            plan["compression_pipeline"]["settings"]["bits"] = 4

    return parties.prepare(template, adjust)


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
    sent = {way: sum(t["size"] for t in traffic() if t["way"] == way) for way in ("up", "down")}
    result = {"accuracy": accuracy("model.pt"), "best.pbuf": best["size"], **sent}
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
