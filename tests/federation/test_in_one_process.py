"""fx's classes over the real OpenFL's, calling each other directly, so that a test sets the order."""

import functools
import gc
import logging
from pathlib import Path

import numpy as np
import pytest
from openfl import component
from openfl.federated import Plan
from openfl.interface.aggregation_functions import AdamAdaptiveAggregation, Median, WeightedAverage
from openfl.protocols import utils
from openfl.utilities import TensorKey

from fx_pipelines import Error, History, InputError, QuantizePipeline, load_state, save_state
from fx_pipelines import openfl as ours
from support import fx, gaussian, new_key
from support.parties import RELEASE, straggler_policy

SITES = ["a", "b", "c"]
PIPELINE = QuantizePipeline(bits=1)
GOAL = gaussian(8192)
INIT = {"w": np.zeros_like(GOAL), "mask": np.array([True, False])}


@pytest.fixture(autouse=True)
def metric_level(monkeypatch):
    """OpenFL 1.6 logs at a level that its own fx adds."""
    monkeypatch.setattr(logging.Logger, "metric", logging.Logger.info, raising=False)


class Runner:
    """Goes half way to the goal each round. Like OpenFL's own, it holds the mask out."""

    def __init__(self):
        self.state, self.given = {"steps": np.array(0)}, []

    def set_optimizer_treatment(self, treatment):
        self.shares = treatment == "CONTINUE_GLOBAL"

    def get_tensor_dict(self, with_opt_vars):
        return {**INIT, **(self.state if with_opt_vars else {})}

    def get_required_tensorkeys_for_function(self, function, **_):
        shared = ["w", *(["steps"] if self.shares and self.given else [])]
        keys = [TensorKey(name, "GLOBAL", 0, False, ("model",)) for name in shared]
        return [*keys, TensorKey("mask", "LOCAL", 0, False, ("model",))]

    def get_train_data_size(self):
        return 1

    get_valid_data_size = get_train_data_size

    def validate(self, col_name, round_num, input_tensor_dict, apply):
        key = TensorKey("error", col_name, round_num, True, ("metric", "validate_agg"))
        return {key: np.std(input_tensor_dict["w"] - GOAL)}, {}

    def train(self, col_name, round_num, input_tensor_dict):
        self.given.append(input_tensor_dict)
        self.state = {"steps": input_tensor_dict.get("steps", self.state["steps"]) + 1}
        trained = {"w": (input_tensor_dict["w"] + GOAL) / 2, **self.state}
        return {
            TensorKey(name, col_name, round_num, False, ("trained",)): array
            for name, array in trained.items()
        }, {}


TASKS = {
    "validate": {"function": "validate", "kwargs": {"apply": "global"}},
    "train": {"function": "train", "kwargs": {}},
}


def aggregator(kind=ours.Aggregator, rounds=4, function=None, **settings):
    if not Path("init.pbuf").exists():
        save_state("init.pbuf", INIT, 0, PIPELINE)
    train = {**TASKS["train"], "aggregation_type": function or WeightedAverage()}
    assigner = component.RandomGroupedAssigner(
        task_groups=[{"name": "learning", "percentage": 1.0, "tasks": list(TASKS)}],
        tasks={**TASKS, "train": train},
        authorized_cols=SITES,
        rounds_to_train=rounds,
    )
    return kind(
        aggregator_uuid="aggregator",
        federation_uuid="federation",
        authorized_cols=SITES,
        assigner=assigner,
        rounds_to_train=rounds,
        compression_pipeline=PIPELINE,
        **{f"{which}_state_path": f"{which}.pbuf" for which in ("init", "best", "last")},
        **settings,
    )


class Client:
    """Stands in for the network."""

    def __init__(self, hub, site):
        self.hub, self.site = hub, site

    def __getattr__(self, name):
        method = getattr(self.hub, name)
        if RELEASE < (1, 8):
            return method
        if RELEASE >= (1, 9) and name == "get_aggregated_tensor":
            return functools.partial(method, requested_by=self.site)
        return functools.partial(method, self.site)


def redirect(sites, hub):
    for site in sites:
        site._link._client.hub = hub


def collaborators(hub, kind=ours.Collaborator, **settings):
    return [
        kind(
            collaborator_name=name,
            aggregator_uuid="aggregator",
            federation_uuid="federation",
            client=Client(hub, name),
            task_runner=Runner(),
            task_config=TASKS,
            compression_pipeline=PIPELINE,
            **settings,
        )
        for name in SITES
    ]


def work(site, assignment=None):
    tasks, round, *_ = assignment or site.get_tasks()
    for task in tasks or ():
        site.do_task(task, round)
    site.tensor_db.clean_up(1)


def play(sites, rounds):
    for site in sites * rounds:
        work(site)


def error(which):
    return np.std(load_state(f"{which}.pbuf", PIPELINE)["w"] - GOAL)


@pytest.mark.parametrize("function", [None, Median()], ids=["average", "median"])
def test_the_final_round_is_scored_and_saved(function, monkeypatch):
    monkeypatch.setattr(ours._aggregator, "PIECE_SIZE", 500)
    hub = aggregator(rounds=8, function=function)
    play(collaborators(hub), 10)
    assert hub.all_quit_jobs_sent()
    best, last = (load_state(f"{which}.pbuf", PIPELINE) for which in ("best", "last"))
    assert best == last and best.round == last.round == 8
    assert list(last) == list(INIT) and np.array_equal(last["mask"], INIT["mask"])
    assert error("last") == pytest.approx(hub.best_model_score) and error("last") < 0.1


def test_a_server_optimizer():
    function = AdamAdaptiveAggregation(params={"w": INIT["w"].copy()}, learning_rate=0.2)
    play(collaborators(aggregator(rounds=10, function=function)), 11)
    own = function.optimizer.params["w"]
    assert np.std(load_state("last.pbuf", PIPELINE)["w"] - own) < 0.1 and error("last") < 0.6


def test_a_straggler_carries_on():
    kind = Plan.import_(straggler_policy("Percentage"))
    policy = functools.partial(kind, percent_collaborators_needed=0.6, minimum_reporting=2)
    hub = aggregator(straggler_handling_policy=policy if RELEASE >= (1, 8) else policy())
    a, b, slow = collaborators(hub)
    late = slow.get_tasks()
    play([a, b], 2)
    work(slow, late)
    play([slow, a], 1)
    assert hub.round_number == 3
    assert np.array_equal(slow.task_runner.given[-1]["w"], a.task_runner.given[-1]["w"])


def test_a_restart_keeps_the_shared_optimizer_state():
    sites = collaborators(aggregator(), opt_treatment="CONTINUE_GLOBAL")
    play(sites, 2)
    work(sites[0])
    hub = aggregator()
    assert hub.best_model_score == pytest.approx(error("best"))
    redirect(sites, hub)
    play(sites, 3)
    assert [given.get("steps") for given in sites[0].task_runner.given] == [None, 1, 2, 2, 3]
    assert History("local_state/history", PIPELINE).latest.round == 4


def test_results_from_another_base_are_done_again():
    sites = collaborators(aggregator())
    stale = sites[0].get_tasks()
    save_state("init.pbuf", {**INIT, "w": -GOAL}, 0, PIPELINE)
    hub = aggregator()
    redirect(sites, hub)
    work(sites[0], stale)
    assert not hub.collaborator_tasks_results
    play(sites, 1)
    assert hub.round_number == 1 and np.array_equal(sites[0].task_runner.given[-1]["w"], -GOAL)


def went_whole(caplog):
    return "'model' went down whole" in caplog.text


@pytest.mark.parametrize("start", ["init.pbuf", "other.pbuf", "damaged.pbuf", "missing.pbuf"])
def test_only_the_init_file_saves_the_first_download(start, caplog):
    caplog.set_level(logging.INFO)
    save_state("other.pbuf", {**INIT, "w": GOAL}, 0, PIPELINE)
    Path("damaged.pbuf").write_bytes(b"no model")
    sites = collaborators(aggregator(), start=start)
    play(sites, 1)
    assert np.array_equal(sites[0].task_runner.given[0]["w"], INIT["w"])
    assert went_whole(caplog) == (start != "init.pbuf")


def undisturbed(folder, monkeypatch):
    """The last model of a run from this folder's init file, in a folder that has no state."""
    Path(folder).mkdir()
    if Path("init.pbuf").exists():
        Path(folder, "init.pbuf").write_bytes(Path("init.pbuf").read_bytes())
    with monkeypatch.context() as patch:
        patch.chdir(folder)
        play(collaborators(aggregator()), 5)
        return load_state("last.pbuf", PIPELINE)


def test_restarts_cost_no_download_and_no_residual(monkeypatch, caplog):
    expected = undisturbed("other", monkeypatch)
    caplog.set_level(logging.INFO)
    caplog.clear()
    for _ in range(5):
        gc.collect()  # The parties before let go of their files.
        hub = aggregator()
        work(collaborators(hub, start="init.pbuf")[0])
        del hub
        gc.collect()
        play(collaborators(aggregator(), start="init.pbuf"), 1)
    assert load_state("last.pbuf", PIPELINE) == expected
    assert not went_whole(caplog) and "Going on without" not in caplog.text


@pytest.mark.parametrize("way", ["afresh", "sent back"])
def test_another_run_takes_no_state_over(way, monkeypatch):
    play(collaborators(aggregator()), 2)
    gc.collect()
    if way == "sent back":  # As by `fx workspace resume`, to the very model that all hold.
        Path("init.pbuf").write_bytes(Path("last.pbuf").read_bytes())
    play(collaborators(aggregator(resume=way != "afresh")), 5)
    assert load_state("last.pbuf", PIPELINE) == undisturbed("other", monkeypatch)


def test_each_site_may_have_a_secret():
    own = "quantize:bits=1+encrypted:key_file={site}.key"
    for site in SITES:
        new_key(f"{site}.key")
    hub = aggregator(own=own)
    play(collaborators(hub, own=own), 2)
    assert hub.round_number == 2
    gc.collect()
    Path("a.key").write_bytes(Path("b.key").read_bytes())
    with pytest.raises(Error, match="key"):
        work(collaborators(hub, own=own)[0])
    with pytest.raises(InputError, match="in the name of its key file"):
        aggregator(own="encrypted:key_file=b.key")


def test_an_init_file_that_openfl_quantized_is_refused():
    utils.dump_proto(utils.construct_model_proto({**INIT, "w": GOAL}, 0, PIPELINE), "init.pbuf")
    with pytest.raises(InputError, match="lossy copy of a model: set 'exact_init: true'"):
        aggregator()
    assert not Path("last.pbuf").exists()
    fx("model", "pack", "-i", "init.pbuf", "-o", "init.pbuf", "--pipeline", "zstd", "--force")
    aggregator()


def test_one_side_alone_stops_at_once():
    with pytest.raises(InputError, match=r"needs 'aggregator\.template"):
        collaborators(aggregator(component.Aggregator))[0].run()
    with pytest.raises(KeyError, match=r"needs 'collaborator\.template"):
        collaborators(aggregator(), component.Collaborator)[0].run()


def test_a_file_that_cannot_be_written_stops_every_party(monkeypatch):
    monkeypatch.setattr(ours._roll, "LAST_REPLY", 0)
    hub = aggregator()
    Path("best.pbuf").mkdir()
    sites = collaborators(hub)
    play(sites, 1)
    for site in sites:
        assert not hub.all_quit_jobs_sent()
        with pytest.raises(Error, match=r"the aggregator stopped the run: .*best\.pbuf"):
            site.run()
    with pytest.raises(Error, match=r"best\.pbuf"):
        hub.all_quit_jobs_sent()


def test_tensor_db_is_left_alone(caplog):
    Path("tensor.db").write_bytes(b"of another run")
    play(collaborators(aggregator(persist_checkpoint=True, persistent_db_path="tensor.db")), 5)
    assert Path("tensor.db").read_bytes() == b"of another run"
    assert "'tensor.db' is not used" in caplog.text


def spoil(site, factor):
    """Its updates are so many times what they should be."""
    sound = site.task_runner.train

    def train(col_name, round_num, input_tensor_dict):
        results, rest = sound(col_name, round_num, input_tensor_dict)
        key, start = next(iter(results)), input_tensor_dict["w"]
        return {**results, key: start + np.float32(factor) * (results[key] - start)}, rest

    site.task_runner.train = train


@pytest.mark.parametrize(("factor", "fault"), [(np.nan, "has NaN"), (1e4, "is far too large")])
def test_a_bad_site_is_left_out_and_logged(factor, fault, caplog):
    hub = aggregator()
    sites = collaborators(hub)
    spoil(sites[0], factor)
    spoil(sites[1], 0.9)  # Or else the sound ones are copies, with one voice.
    play(sites, 5)
    assert hub._failure is None and error("last") < GOAL.std() / 2
    assert f"Round 3: 'a' {fault}" in caplog.text and "so it is left out" in caplog.text


def test_a_round_with_no_sound_site_ends_the_run():
    hub = aggregator()
    sites = collaborators(hub)
    for site in sites:
        spoil(site, np.nan)
    play(sites, 1)
    assert "'c' has NaN" in str(hub._failure) and hub.round_number == 0
    with pytest.raises(InputError, match="must be refuse or skip or keep"):
        aggregator(bad_sites="drop")
