"""The files that fx_pipelines.openfl.Aggregator keeps, without OpenFL."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

from fx_pipelines import History, InputError, Snapshot, load_state
from fx_pipelines._run import Run
from support import DATA, fx, gaussian, new_key

SPEC = "quantize:bits=1+encrypted:key_file=model.key"
STATE = {"step": np.array(3.0)}


@pytest.fixture(autouse=True)
def key(own_folder):
    new_key("model.key")


def model(round):
    return Snapshot({"w": gaussian(4096) + round}, round)


def start(init=0, origin=b"init", resume=True, history="save/history", **settings):
    run = Run(SPEC, "save/best.pbuf", "save/last.pbuf", history, **settings)
    return run, run.start(model(init), origin, resume=resume)


def play(run, first, scores):
    for round, each in enumerate(scores, first):
        run.begin(round, model(round), None, STATE)
        run.end(model(round), each if isinstance(each, dict) else {"accuracy": each}, {"a b": 1})


def saved(which):
    state = load_state(f"save/{which}.pbuf", SPEC)
    assert state == model(state.round)
    return state.round


def test_every_round_is_kept_exactly():
    play(start()[0], 0, [math.nan, 0.5, 0.75, 0.75, 0.25])
    assert (saved("best"), saved("last")) == (2, 4)
    history = History("save/history", SPEC)
    assert all(history.load(round) == model(round) for round in range(5))
    assert history.latest == (4, {"accuracy": 0.25, "a_b": 1})


@pytest.mark.parametrize(
    ("settings", "best"),
    [
        ({}, 1),
        ({"metric": "loss"}, 2),
        ({"lower_is_better": True}, 2),
        ({"metric": "loss", "lower_is_better": False}, 0),
        ({"metric": "dice", "lower_is_better": True}, 0),
    ],
)
def test_settings_choose_the_best(settings, best):
    scores = [{"loss": 3, "dice": 1}, {"loss": 2, "dice": 3}, {"loss": 1, "dice": 2}]
    play(start(**settings)[0], 0, scores)
    assert saved("best") == best


FALLING = (
    "val_loss logloss errorrate loss2 DiceLoss top5_errors valRMSE MAPE wer hd95 nll val_ce".split()
)
RISING = "accuracy dice mIoU neg_log_loss neg_mse glossary_acc".split()


@pytest.mark.parametrize("metric", FALLING + RISING)
def test_the_best_is_the_one_that_the_history_finds(metric):
    play(start()[0], 0, [{metric: 2}, {metric: 1}, {metric: 3}])
    assert saved("best") == (1 if metric in FALLING else 2)
    listed = fx("history", "list", "--json").stdout.splitlines()
    assert [each["round"] for each in map(json.loads, listed) if each["best"]] == [saved("best")]


# Round 1 is the best by each score, round 2 by each loss, and round 0 by all that is unknown.
CURVES = {
    **dict.fromkeys(["accuracy", "dice", "val/auc", "train_acc"], (1, 3, 2)),
    **dict.fromkeys(["loss", "ece"], (3, 2, 1)),
    **dict.fromkeys(["num_examples", "drift"], (3, 1, 2)),
}


@pytest.mark.parametrize(
    ("metrics", "best"),
    [
        ("ece accuracy", 1),
        ("num_examples accuracy", 1),
        ("drift loss dice", 1),
        ("num_examples loss", 2),
        ("drift ece", 2),
        ("train_acc loss", 2),
        ("loss val/auc", 1),
    ],
)
def test_among_several_metrics_too(metrics, best):
    run = start()[0]
    for round in range(3):
        run.begin(round, model(round), None, {})
        others = {"local/accuracy": -round, "finetune/accuracy": -round}
        run.end(model(round), {name: CURVES[name][round] for name in metrics.split()}, others)
    listed = map(json.loads, fx("history", "list", "--json").stdout.splitlines())
    assert [each["round"] for each in listed if each["best"]] == [saved("best")] == [best]


@pytest.mark.parametrize("settings", [{}, {"metric": "drift"}, {"lower_is_better": False}])
def test_no_direction_is_assumed(settings):
    with pytest.raises(InputError, match="drift: set best_metric and lower_is_better"):
        play(start(**settings)[0], 0, [{"num_examples": 9, "drift": 1}])
    assert not Path("save/best.pbuf").exists()
    play(start(metric="drift", lower_is_better=True)[0], 0, [{"drift": 1}, {"drift": 2}])
    assert saved("best") == 0


def test_a_round_that_lacks_the_metric_is_not_the_best():
    play(start()[0], 0, [{"loss": 1, "accuracy": 0.9}, {"loss": 2}])
    play(start()[0], 1, [{"loss": 2}])
    assert saved("best") == 0


@pytest.mark.parametrize(("left", "round", "state"), [("stopped", 2, STATE), ("sent-back", 1, {})])
def test_what_release_2_left_resumes(left, round, state):
    shutil.copytree(DATA / "runs-2" / left, "save")
    origin = Path("save/init.pbuf").read_bytes()
    run = Run("zstd", "save/best.pbuf", "save/last.pbuf", None)
    first, weights, held = run.start(load_state("save/init.pbuf", "zstd"), origin, resume=True)
    assert (first, list(weights["w"]), dict(held)) == (round, [round], state)
    assert run.best_score == 0.9 and not Path("save/last.progress-old").exists()


def test_an_unknown_metric_is_an_error():
    with pytest.raises(InputError, match=r"best_metric is 'acc', .*: accuracy"):
        play(start(metric="acc")[0], 0, [0.5])


@pytest.mark.parametrize("history", ["kept", "off", "deleted"])
def test_a_run_resumes_with_its_best_score(history):
    folder = None if history == "off" else "save/history"
    play(start(history=folder)[0], 0, [0.5, 0.9, 0.6])
    if history == "deleted":
        shutil.rmtree(folder)
    run, (round, weights, state) = start(history=folder)
    assert (round, weights, dict(state), run.best_score) == (2, model(2), STATE, 0.9)
    play(run, 2, [0.6, 0.8])
    assert (saved("best"), saved("last")) == (1, 3)
    assert Path("save/history").exists() == (history != "off")


@pytest.mark.parametrize("settings", [{"origin": b"another init"}, {"resume": False}])
def test_a_new_run_ignores_the_old_one(settings):
    play(start()[0], 0, [0.5, 0.9, 0.6])
    run, first = start(**settings)
    assert first == (0, model(0), {})
    play(run, 0, [0.1])
    assert saved("best") == 0
    assert start(origin=settings.get("origin", b"init"))[1][0] == 0


def test_an_init_of_a_later_round_is_obeyed_and_keeps_the_best():
    play(start()[0], 0, [0.5, 0.6, 0.9, 0.7])
    run, first = start(init=1, origin=b"round 1")
    assert first == (1, model(1), {})
    play(run, 1, [0.6])
    assert (saved("best"), saved("last")) == (2, 1)


def test_going_back_twice_to_one_model_is_obeyed_twice():
    fx("workspace", "create", "--prefix", ".", "--template", "federation")
    Path("keys").mkdir(exist_ok=True)
    shutil.copy("model.key", "keys")
    play(start()[0], 0, [0.5, 0.9, 0.6])
    for _ in range(2):
        fx("workspace", "resume", "--from", "best")
        origin = Path("save/init.pbuf").read_bytes()
        run, first = start(init=1, origin=origin)
        assert (first, run.best_score) == ((1, model(1), {}), 0.9)
        play(run, 1, [0.9, 0.6, 0.7])
    assert start(init=1, origin=origin)[1][0] == 3
    Path("save/last.progress").unlink()
    assert start(init=1, origin=origin)[0].best_score is None


def test_damaged_progress_is_an_error():
    play(start()[0], 0, [0.5])
    Path("save/last.progress").write_text("[")
    with pytest.raises(InputError, match=r"last\.progress' is damaged"):
        start()
