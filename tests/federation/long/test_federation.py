"""OpenFL's own classes with fx's pipelines: two sites that train with PyTorch for three rounds."""

import json
import os
import subprocess

import pytest
import torch
from federation.src import learner
from federation.src.fashion import examples

from support import FX, assert_identical, fx, fx_json, load, parties
from support.parties import federate, traffic


def prepare(template, store_rounds=1):
    def adjust(plan):
        plan["task_runner"]["template"] = "src.learner.Runner"
        plan["data_loader"] = {"template": "src.learner.Loader", "settings": {"batch_size": 128}}
        plan["collaborator"]["settings"]["db_store_rounds"] = store_rounds
        if template == "quantize":
            plan["compression_pipeline"]["settings"]["bits"] = 4

    return parties.prepare(template, adjust)


def accuracy(path):
    model = torch.nn.ModuleDict({"layers": learner.network()}).eval()
    model.load_state_dict(torch.load(path, weights_only=True))
    images, labels = examples("t10k")
    with torch.no_grad():
        return float((model["layers"](torch.tensor(images)).argmax(1).numpy() == labels).mean())


def outcome(template, store_rounds=1):
    federate(prepare(template, store_rounds))
    fx("model", "verify", "--strict")
    fx("model", "save", "-i", "best", "-o", "model.pt", "--strict")
    best = fx_json("model", "inspect", "best", "--json")
    assert best["pipeline"]["name"] == template
    sent = {way: sum(t["size"] for t in traffic() if t["way"] == way) for way in ("up", "down")}
    result = {"accuracy": accuracy("model.pt"), "best.pbuf": best["size"], **sent}
    print("outcome of", template, store_rounds, result)
    return result


@pytest.fixture(scope="module")
def uncompressed(tmp_path_factory):
    os.chdir(tmp_path_factory.mktemp("none"))
    return outcome("none")


@pytest.mark.parametrize(
    ("template", "store_rounds", "up", "down"),
    [
        ("zstd", 1, 0.86, 0.86),
        ("encrypted", 1, 1.02, 1.02),
        ("quantize", 0, 0.2, 1.02),
        ("quantize", 1, 0.75, 0.45),
    ],
)
def test_federation(uncompressed, template, store_rounds, up, down):
    result = outcome(template, store_rounds)
    assert uncompressed["accuracy"] > 0.8
    assert abs(result["accuracy"] - uncompressed["accuracy"]) < 0.01
    assert result["up"] < up * uncompressed["up"] and result["down"] < down * uncompressed["down"]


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
    assert results[:4] == [0, 1, 2, 3] and results[4:] in ([1, 2, 3], [2, 3])
    fx("model", "save", "-i", "@2", "-o", "model.pt")
    assert accuracy("model.pt") > 0.75


def test_openfl_loads_the_default_pt():
    env = prepare("none")
    torch.manual_seed(1)
    model = torch.nn.ModuleDict({"layers": learner.network()}).state_dict()
    torch.save(model, "theirs.pt")
    fx("model", "save", "-i", "theirs.pt", "-o", "ours.pt")

    runner = learner.Runner(data_loader=None)
    runner.load_native("ours.pt")
    assert all(torch.equal(runner.state_dict()[name], tensor) for name, tensor in model.items())

    subprocess.run(["fx-pipelines", "plan", "initialize", "-i", "ours.pt"], env=env, check=True)
    weights = {name: t.numpy() for name, t in model.items() if t.is_floating_point()}
    init = load("save/init.pbuf")
    assert_identical({name: init[name] for name in weights}, weights)
