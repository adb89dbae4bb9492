"""Masked sums under fx's classes, in one process and then in a real federation."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest
from federation import test_in_one_process as rig
from federation.src.taskrunner import first_model
from federation.test_in_one_process import GOAL, INIT, SITES, metric_level, play, work  # noqa: F401
from openfl import component
from openfl.federated import Plan
from openfl.interface.aggregation_functions import AdamAdaptiveAggregation, Median
from openfl.utilities import TensorKey

import fx_pipelines
from fx_pipelines import Error, InputError, MaskedPipeline
from support import assert_identical, fx, gaussian, snr_db
from support.parties import RELEASE, federate, later_traffic, log, prepare_masked, straggler_policy
from support.roster import new_roster

WEIGHTS = {"a": 7001, "b": 2003, "c": 997}


@pytest.fixture(autouse=True)
def masks(own_folder, monkeypatch):
    roster = new_roster(SITES)
    monkeypatch.setattr(rig, "PIPELINE", MaskedPipeline(roster=roster, key_file="{site}.key"))


class Runner(rig.Runner):
    """Each site has its own weight, and never takes the same step twice."""

    def __init__(self, name):
        super().__init__()
        self.name, self.steps, self.shares = name, [], False

    def get_train_data_size(self):
        return WEIGHTS[self.name]

    get_valid_data_size = get_train_data_size

    def train(self, col_name, round_num, input_tensor_dict):
        noise = gaussian(GOAL.size, seed=WEIGHTS[self.name] + len(self.steps))
        self.steps.append((GOAL + noise - input_tensor_dict["w"]) / 10)
        key = TensorKey("w", col_name, round_num, False, ("trained",))
        return {key: input_tensor_dict["w"] + self.steps[-1]}, {}


def collaborators(hub):
    sites = rig.collaborators(hub)
    for site in sites:
        site.task_runner = Runner(site.collaborator_name)
    return sites


def adam(**settings):
    """OpenFL makes only one instance of a class of function."""
    return type("Adam", (AdamAdaptiveAggregation,), {})(**settings)


def last():
    return fx_pipelines.load("last.pbuf")


def mean_step(sites, attempt):
    steps = [site.task_runner.steps[attempt] for site in sites]
    return np.average(steps, axis=0, weights=list(WEIGHTS.values()))


def test_the_model_is_the_weighted_average_and_no_weight_is_told():
    hub, told = rig.aggregator(rounds=3), set()
    take = hub.send_local_task_results

    def watch(site, round, task, size, tensors):
        take(site, round, task, size, tensors)
        told.update([size, *hub.collaborator_task_weight.values()])

    hub.send_local_task_results, sites = watch, collaborators(hub)
    play(sites, 5)
    assert hub.all_quit_jobs_sent() and told == {1}
    assert snr_db(sum(mean_step(sites, round) for round in range(3)), last()["w"]) > 25
    assert np.array_equal(last()["mask"], INIT["mask"])


def test_a_server_optimizer_steps_by_the_average():
    function = adam(params={"w": INIT["w"].copy()}, learning_rate=0.2)
    sites = collaborators(rig.aggregator(rounds=6, function=function))
    play(sites, 1)
    assert snr_db(0.2 * np.sign(mean_step(sites, 0)), last()["w"]) > 20  # Adam's first step.
    play(sites, 6)
    assert_identical({"w": last()["w"]}, {"w": function.optimizer.params["w"].astype("f4")})
    assert np.std(last()["w"] - GOAL) < 0.6


def test_a_site_that_trains_again_sends_its_first_upload():
    hub = rig.aggregator()
    sites = collaborators(hub)
    work(sites[0])
    hub.collaborators_done.clear()  # As if it had died before its last task.
    again = collaborators(hub)[0]
    again.task_runner.steps.append(None)
    play([again, *sites[1:]], 1)
    assert hub.round_number == 1 and snr_db(mean_step(sites, 0), last()["w"]) > 40


def test_a_site_that_stays_away_is_named_and_the_run_can_go_on():
    hub = rig.aggregator()
    sites = collaborators(hub)
    play(sites, 1)
    before = last()
    play(sites[:2], 1)
    hub._roll.patience = 0
    hub.all_quit_jobs_sent()
    with pytest.raises(Error, match="round 1 waits for 'c'"):
        sites[0].get_tasks()
    assert_identical(last(), before)

    hub = rig.aggregator()
    again = collaborators(hub)
    for site in again:
        site.task_runner.steps += [None, None]
    play(again, 1)
    assert hub.round_number == 2 and snr_db(mean_step(again, 2), last()["w"] - before["w"]) > 15


def test_a_site_that_sends_no_model_is_named():
    sites = collaborators(rig.aggregator())
    sites[1].task_runner.train = lambda **_: ({}, {})
    play(sites, 1)
    with pytest.raises(Error, match="'b'"):
        sites[0].get_tasks()
    assert_identical(last(), INIT)


def test_what_needs_single_sites_is_refused(monkeypatch):
    for function in (Median(), adam(params=INIT, agg_func=Median())):
        with pytest.raises(InputError, match="'train' aggregates by Median"):
            rig.aggregator(function=function)
    policy = functools.partial(Plan.import_(straggler_policy("Percentage")), 0.6)
    with pytest.raises(InputError, match="remove 'straggler_handling_policy'"):
        rig.aggregator(straggler_handling_policy=policy if RELEASE >= (1, 8) else policy())
    with monkeypatch.context() as patch:
        patch.setattr(rig, "SITES", [*SITES, "d"])
        with pytest.raises(InputError, match="has 4 sites, and the roster has 3"):
            rig.aggregator()

    def sampled(_, site, round):
        return ["validate"] if (site, round) == ("b", 2) else ["validate", "train"]

    monkeypatch.setattr(component.RandomGroupedAssigner, "get_tasks_for_collaborator", sampled)
    with pytest.raises(InputError, match="different tasks in round 2"):
        rig.aggregator()
    assert not Path("last.pbuf").exists()


def test_nothing_goes_up_unmasked():
    hub = rig.aggregator()
    with pytest.raises(InputError, match="optimizer's state would go up unmasked"):
        rig.collaborators(hub, opt_treatment="CONTINUE_GLOBAL")
    site = collaborators(hub)[0]
    work(site)
    with pytest.raises(InputError, match="'w' of the task 'train' would go up unmasked"):
        site.send_task_results({TensorKey("w", "a", 0, False, ("local",)): GOAL}, 0, "train")
    with pytest.raises(InputError, match="'train' and 'train_more' both train"):
        site.send_task_results({TensorKey("w", "a", 0, False, ("trained",)): GOAL}, 0, "train_more")


def test_three_deployed_sites_of_which_one_is_killed():
    env = prepare_masked(bits=2)
    np.savez("first.npz", **first_model())
    fx("model", "pack", "-i", "first.npz", "--round", 0, "--pipeline", "zstd")
    Path("kill-site-b").write_text("1 locally_tuned_model_validation")
    assert federate(env, afresh=False) == 1
    rounds = map(json.loads, fx("history", "list", "--json").stdout.splitlines())
    first, *_, final = (each["metrics"]["accuracy"] for each in rounds)
    assert first < 0.3 and final > 0.6
    assert "Round 2: down" in log("aggregator")
    size = sum(array.nbytes for array in first_model().values())
    assert np.median(later_traffic("up")) < size / 12
