"""Masked sums under FLARE's own FedAvg, in one process and then deployed."""

import re
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from flare import deployment
from flare.job import regression
from flare.parties import Party, Task
from flare.test_filters import MODEL, data_of, message
from nvflare.apis.dxo import from_shareable
from nvflare.apis.shareable import make_reply
from nvflare.app_common.aggregators import InTimeAccumulateWeightedAggregator
from nvflare.app_common.workflows.cyclic import Cyclic
from nvflare.app_common.workflows.fedavg import FedAvg
from nvflare.app_common.workflows.scatter_and_gather import ScatterAndGather

from fx_pipelines import InputError, flare
from support import gaussian, snr_db
from support.roster import new_roster

STEPS = {"a": 7001, "b": 2003, "c": 997}


class Round:
    """A training task as FLARE keeps it. `taken` has the results that reached the workflow."""

    def __init__(self, server, workflow=None, targets=STEPS, **props):
        self.server, self.workflow, self.taken = server, workflow or FedAvg(), {}
        self.name, self.targets, self.props = "train", list(targets), props
        find = SimpleNamespace(process_task_check=lambda **_: SimpleNamespace(task=self))
        self.workflow.communicator = find
        server.runner.current_wf = SimpleNamespace(controller=self.workflow)

    def result_received_cb(self, client_task, fl_ctx):
        self.taken[client_task.client.name] = client_task.result

    def answer(self, name, task, result):
        arrived = SimpleNamespace(client=SimpleNamespace(name=name), result=result)
        self.result_received_cb(client_task=arrived, fl_ctx=task.at_server)

    def train(self, name, site, model, number, kind="WEIGHTS"):
        task, step = Task(self.server, site), gaussian(300, 300, seed=STEPS[name] + number) / 100
        given = data_of(task.down(message(model, round=number)))
        result = {"w": step, "steps": np.array(1)}
        if kind == "WEIGHTS":
            result = {key: given[key] + result[key] for key in given}
        meta = {"NUM_STEPS_CURRENT_ROUND": STEPS[name], "initial_metrics": {"site": name}}
        self.answer(name, task, task.up(message(result, kind, **meta)))
        return step


@pytest.fixture
def parties():
    spec = f"masked:roster={new_roster(STEPS)}"
    sites = {n: Party(n, flare.SiteFilters(f"{spec},key_file={n}.key", "state")) for n in STEPS}
    return Party("server", flare.ServerFilters(spec, "state")), sites


@pytest.mark.parametrize("kind", ["WEIGHTS", "WEIGHT_DIFF"])
def test_each_result_arrives_as_the_average_with_its_own_metrics(parties, kind):
    (server, sites), model = parties, MODEL
    for number in range(3):
        round, steps = Round(server, gathering_by(), __min_responses=1000), []
        for name, site in sites.items():
            assert not round.taken
            steps.append(round.train(name, site, model, number, kind))
        assert list(round.taken) == list(STEPS)
        mean = np.average(steps, axis=0, weights=list(STEPS.values()))
        for name, result in round.taken.items():
            got = from_shareable(result)
            assert (got.data_kind, got.meta) == (kind, {"initial_metrics": {"site": name}})
            moved = {k: v - (model[k] if kind == "WEIGHTS" else 0) for k, v in got.data.items()}
            assert snr_db(mean, moved["w"]) > 15 and moved["steps"] == 1
        model = {key: model[key] + moved[key] for key in model}


@pytest.mark.parametrize("fails", [True, False], ids=["fails", "stays away"])
def test_a_round_without_a_site_is_not_aggregated(parties, fails):
    server, sites = parties
    round = Round(server)
    for name in "ac":
        round.train(name, sites[name], MODEL, 0)
    if fails:
        round.answer("b", Task(server, sites["b"]), make_reply("EXECUTION_EXCEPTION"))
    with pytest.raises(InputError, match=r"fx ends the job: .*'b'"):
        round.workflow.event("_before_aggregation")
    assert list(round.taken) == ["b"] * fails


def gathering_by(**settings):
    workflow = ScatterAndGather()
    workflow.aggregator = InTimeAccumulateWeightedAggregator(**settings)
    return workflow


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"workflow": Cyclic()}, "masks give only the average"),
        ({"workflow": FedAvg(aggregator=object())}, "masks give only the average"),
        ({"workflow": FedAvg(aggregation_weights={"a": 2})}, "masks give only the average"),
        ({"workflow": gathering_by(weigh_by_local_iter=False)}, "masks give only the average"),
        ({"targets": "ab"}, "the round is of 2 sites, and the roster has 3"),
        ({"__min_responses": 2}, "the round is of 2 sites, and the roster has 3"),
        ({}, "the server filters the results of 'train'"),
    ],
)
def test_what_needs_single_sites_is_refused(parties, settings, cause):
    server, sites = parties
    if not settings:
        server.runner.task_result_filters["train/in"] = [object()]
    with pytest.raises(InputError, match=cause):
        Round(server, **settings).train("a", sites["a"], MODEL, 0)
    assert cause in server.panics[0]


@pytest.mark.parametrize(
    ("name", "result"),
    [
        ("submit_model", message(MODEL)),
        ("train", message({**MODEL, "moment": MODEL["w"]})),
        ("train", message({**MODEL, "w": MODEL["w"][0].tolist()})),
        ("train", message(MODEL, scaffold_c_diff=MODEL)),
        ("train", message({"weights": message(MODEL)}, "COLLECTION")),
        ("validate", message({"embeddings": MODEL["w"]}, "METRICS")),
    ],
)
def test_nothing_goes_up_unmasked(parties, name, result):
    server, sites = parties
    Round(server)
    task = Task(server, sites["a"], name)
    task.down(message(MODEL, round=0))
    with pytest.raises(InputError, match="mask"):
        task.up(result)
    assert len(task.wire) == 1


def test_metrics_go_up_without_the_steps(parties):
    server, sites = parties
    task = Task(server, sites["a"], "validate")
    task.down(message(MODEL))
    got = from_shareable(task.up(message({"loss": 0.5}, "METRICS", NUM_STEPS_CURRENT_ROUND=7)))
    assert (got.data, got.meta) == ({"loss": 0.5}, {})


def test_three_deployed_sites():
    first, rounds = regression.initial(), 3
    np.savez("start.npz", **first)
    lines = deployment.lines_that_mask("bits=8")
    relay, _ = deployment.run("regression", rounds, lines, sites=deployment.THREE_SITES)

    exact = first
    for _ in range(rounds):
        models = [regression.train(exact, node, 0) for node in range(3)]
        exact = {k: np.average([m[k] for m in models], 0, regression.SIZES) for k in first}
    final = np.load("final.npz")
    assert snr_db(exact["weight"] - first["weight"], final["weight"] - first["weight"]) > 28
    assert np.allclose(final["bias"], rounds, atol=0.05)
    assert relay.between(0, time.time(), "up") < rounds * 3 * first["weight"].nbytes * 0.6
    assert re.search("new best validation metric at round 2", Path("localhost.log").read_text())
