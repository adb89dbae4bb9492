"""fx's aggregator and collaborator in the real OpenFL: three sites and ten rounds, against `none`."""

import functools
import json
import os
from pathlib import Path

import numpy as np
import pytest
import yaml
from federation.src.fashion import examples

import fx_pipelines
from fx_pipelines.federation import split
from support import fx
from support.parties import federate, later_traffic, prepare, prepare_masked

ROUNDS = 10
SITES = ["site-a", "site-b", "site-c"]
MODEL_SIZE = 4 * (785 * 256 + 257 * 10)


def workspace(template, adam, treatment, bits=None):
    def adjust(plan):
        # OpenFL's own last is the model that its last round began with.
        plan["aggregator"]["settings"]["rounds_to_train"] = ROUNDS + (template == "none")
        plan["collaborator"]["settings"] = {"opt_treatment": treatment}
        plan["task_runner"] = {"template": "src.perceptron.Runner", "settings": {"adam": adam}}
        plan["data_loader"]["template"] = "src.perceptron.Loader"
        plan["data_loader"]["settings"]["batch_size"] = 128 if adam else 32
        if bits and template != "masked":
            plan["compression_pipeline"]["settings"]["stages"][0]["settings"]["bits"] = bits

    if template == "masked":
        return prepare_masked(bits, adjust)
    env = prepare(template, adjust)
    Path("plan/cols.yaml").write_text(yaml.safe_dump({"collaborators": SITES}))
    Path("plan/data.yaml").write_text("".join(f"{site},data/{site}\n" for site in SITES))
    return env


def accuracy(path):
    w1, b1, w2, b2 = fx_pipelines.load(path, "keys/model.key").values()
    images, labels = examples("t10k")
    scores = np.maximum(images.reshape(-1, 784) @ w1.T + b1, 0) @ w2.T + b2
    return float((scores.argmax(1) == labels).mean())


def outcome(title):
    """The final accuracy, and the most that a site sent or got in a round after the first."""
    result = {"accuracy": accuracy("save/last.pbuf")}
    for way in ("up", "down"):
        rounds = later_traffic(way)
        result[way], result[f"median {way}"] = max(rounds), float(np.median(rounds))
    print("outcome of", title, result)
    return result


@pytest.fixture(scope="module")
def uncompressed(tmp_path_factory):
    @functools.cache
    def run(adam, treatment):
        os.chdir(tmp_path_factory.mktemp("none"))
        federate(workspace("none", adam, treatment))
        result = outcome(f"none, {adam=}, {treatment}")
        assert result["accuracy"] > 0.75
        return result["accuracy"]

    return run


def check_files():
    fx("model", "verify", "--strict")
    fx("history", "verify")
    fx("model", "save", "-i", "last", "-o", "model.pt", "--strict")
    rounds = [json.loads(line) for line in fx("history", "list", "--json").stdout.splitlines()]
    scores = {each["round"]: each["metrics"]["accuracy"] for each in rounds}
    assert list(scores) == list(range(ROUNDS + 1))
    assert accuracy("save/last.pbuf") == pytest.approx(scores[ROUNDS], abs=3e-4)
    assert accuracy("save/best.pbuf") == pytest.approx(max(scores.values()), abs=3e-4)


def check_all_is_encrypted():
    keyless, count = fx_pipelines.Receiver("zstd"), 0
    for path in Path("wire").iterdir():
        messages = split(path.read_bytes())
        if path.name.startswith("down"):
            assert len(bytes.fromhex(messages.pop(0).decode())) == 8  # The run's random name.
        for message in messages:
            count += 1
            with pytest.raises(fx_pipelines.InputError, match=r"encrypted|key"):
                keyless.decode(message.removeprefix(b"start:"))
    assert count > 6 * ROUNDS * len(SITES)


@pytest.mark.parametrize(
    ("adam", "treatment", "bits", "share", "margin"),
    [
        pytest.param(True, "CONTINUE_LOCAL", None, 1 / 24, 0.01, id="template"),
        pytest.param(False, "RESET", 0.25, 1 / 64, 0.02, id="sgd"),
        pytest.param(True, "CONTINUE_GLOBAL", None, 2.1, 0.02, id="global"),
    ],
)
def test_traffic_and_accuracy(uncompressed, adam, treatment, bits, share, margin):
    env = workspace("federation", adam, treatment, bits)
    Path("wire").mkdir()
    federate(env)
    result = outcome(f"federation, {adam=}, {treatment}, {bits=}")
    check_files()
    check_all_is_encrypted()
    assert max(result["up"], result["down"]) <= share * MODEL_SIZE
    assert abs(result["accuracy"] - uncompressed(adam, treatment)) < margin


def test_masked_sums(uncompressed):
    federate(workspace("masked", True, "CONTINUE_LOCAL", bits=2))
    result = outcome("masked, 2 bits")
    assert result["up"] <= MODEL_SIZE / 14
    assert uncompressed(True, "CONTINUE_LOCAL") - result["accuracy"] < 0.007


def test_the_aggregator_and_a_site_are_killed(uncompressed):
    env = workspace("federation", True, "CONTINUE_LOCAL")
    Path("kill-aggregator").write_text("3 train")
    Path("kill-site-b").write_text("6 locally_tuned_model_validation")
    assert federate(env) == 2
    result = outcome("federation, killed twice")
    check_files()
    assert abs(result["accuracy"] - uncompressed(True, "CONTINUE_LOCAL")) < 0.01


def test_a_short_run_with_batch_norm():
    def adjust(plan):
        plan["aggregator"]["settings"]["rounds_to_train"] = 1
        plan["task_runner"]["template"] = "src.learner.Runner"
        plan["data_loader"] = {"template": "src.learner.Loader", "settings": {"batch_size": 128}}

    federate(prepare("federation", adjust))
    fx("model", "verify", "--strict")
    last = fx_pipelines.load("save/last.pbuf", "keys/model.key")
    counter = last["layers.1.num_batches_tracked"]
    assert counter.dtype == np.int64 and counter == 235  # 30,000 examples, by 128.
    assert json.loads(fx_pipelines.load("save/last.progress")["progress"].tobytes())["score"] > 0.7
