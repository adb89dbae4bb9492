"""What the Grid and the mod do with each kind of message, and when something goes wrong."""

import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from flwr.app import (
    Array,
    ArrayRecord,
    ConfigRecord,
    Context,
    Error,
    Message,
    MetricRecord,
    RecordDict,
)
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow

from fx_pipelines import InputError, flower
from support import ROOT, new_key
from support.flower import RUN, LocalGrid

SPEC = "quantize:bits=1"
RANDOM = np.random.default_rng(0)
MODEL, STEP = (RANDOM.normal(0, scale, (200, 200)).astype("f4") for scale in (1, 0.01))
DIFFERENCE = MODEL.nbytes / 20  # More than one difference takes.


def content_of(array, key="model"):
    return RecordDict({key: ArrayRecord({"w": Array(array)})})


def weights(message, key="model"):
    return message.content[key]["w"].numpy()


def trainer(message):
    return content_of(weights(message) + STEP)


def federation(answer=trainer, spec=SPEC, nodes=2, coded=True, start=None, **options):
    app = ClientApp(mods=[flower.mod(spec, start=start)] if coded else [])
    app.train()(lambda message, context: Message(answer(message), reply_to=message))
    local = LocalGrid(app, nodes)
    return local, flower.Grid(local, spec, **options)


def ask(grid, content, nodes=(10,)):
    return grid.send_and_receive([Message(content, node, "train") for node in nodes], timeout=0.5)


def test_every_kind_of_record_arrives_in_its_order_and_the_original_is_untouched():
    arrays = {"z": MODEL, "count": np.array(3), "a": np.arange(5000), "text": np.array(["x"])}
    arrays |= {"complex": np.ones(2, "c8"), "empty": np.ones((0, 2)), "inf": np.array([-np.inf])}
    record = ArrayRecord({name: Array(array) for name, array in arrays.items()})
    record["own"] = Array("", (), "a format of the app's", b"123")
    records = {"c": ConfigRecord({"b": b"\0"}), "é": record, "none": ArrayRecord()}
    content = RecordDict({**records, "m": MetricRecord({"loss": [0.1]})})
    (reply,) = ask(federation(lambda message: message.content)[1], content)
    assert list(reply.content) == list(content)
    assert list(reply.content["é"]) == [*arrays, "own"]
    assert all(dict(reply.content[key]) == dict(content[key]) for key in content)


def test_a_model_is_sent_once_and_a_node_catches_up_by_differences():
    local, grid = federation()
    ask(grid, content_of(MODEL), (10, 11))
    ask(grid, content_of(MODEL))
    assert local.sent("down")[-1] < 1000
    for steps in (1, 2, 3):
        ask(grid, content_of(MODEL + steps * STEP))
    ask(grid, content_of(MODEL + 3 * STEP), (11,))
    assert DIFFERENCE < local.sent("down")[-1] < 3 * DIFFERENCE


def test_the_strategy_gets_the_update_on_top_of_its_exact_model():
    seen = []
    _, grid = federation(lambda message: seen.append(weights(message)) or message.content)
    for model in [MODEL] + [MODEL + STEP * (1 + i / 1000) for i in range(8)]:
        (reply,) = ask(grid, content_of(model))
        np.testing.assert_allclose(weights(reply), model, atol=1e-6)
    # The nodes close in on it, where a residual that counted twice would overshoot.
    errors = [np.std(held - model) / np.std(STEP) for held in seen]
    assert errors[1] > 0.1 and errors[-1] < 0.05


@pytest.mark.parametrize("damaged", [False, True])
def test_a_node_that_lost_its_state_answers_the_same_request(damaged, states):
    calls = []
    _, grid = federation(lambda message: calls.append(1) or trainer(message))
    ask(grid, content_of(MODEL))
    folder = states / f"fx-run-{RUN}-10"
    for file in filter(Path.is_file, list(folder.rglob("*"))):
        file.write_bytes(b"damaged") if damaged else file.unlink()
    ids = grid.push_messages([Message(content_of(MODEL + STEP), 10, "train")])
    assert grid.pull_messages(ids) == []
    (reply,) = grid.pull_messages(ids)
    assert reply.metadata.reply_to_message_id == ids[0]
    assert np.std(weights(reply) - MODEL - 2 * STEP) < np.std(STEP)
    assert len(calls) == 2
    shutil.rmtree(folder)
    assert ask(grid, content_of(MODEL + STEP))[0].has_content()


def test_late_replies_are_decoded_against_their_own_model():
    _, grid = federation(lambda message: message.content)
    ask(grid, content_of(MODEL))
    models = [MODEL + steps * STEP for steps in range(3)]
    ids = [grid.push_messages([Message(content_of(model), 10, "train")]) for model in models]
    for model, late in zip(models, ids):
        np.testing.assert_allclose(weights(grid.pull_messages(late)[0]), model, atol=1e-6)


def test_an_error_passes_through_and_a_lost_reply_times_out():
    answers = iter([trainer, lambda _: Error(42, "no data"), trainer, trainer])
    local, grid = federation(lambda message: next(answers)(message))
    ask(grid, content_of(MODEL))
    (reply,) = ask(grid, content_of(MODEL + STEP))
    assert (reply.error.code, reply.error.reason) == (42, "no data")
    local.tamper = lambda reply: None
    assert ask(grid, content_of(MODEL + 2 * STEP)) == []
    local.tamper = lambda reply: reply
    assert ask(grid, content_of(MODEL + 3 * STEP))[0].has_content()
    assert max(local.sent("down")[2:]) < 2 * DIFFERENCE


@pytest.mark.parametrize(
    "values",
    [STEP, MODEL + RANDOM.normal(0, 1000, MODEL.shape).astype("f4"), (MODEL * 1e6).astype("i8")],
    ids=["gradient", "masked floats", "masked integers"],
)
def test_what_is_no_update_goes_exactly_both_ways(values):
    _, grid = federation(lambda _: content_of(values))
    np.testing.assert_array_equal(weights(ask(grid, content_of(MODEL))[0]), values)
    seen = []
    _, grid = federation(lambda message: seen.append(weights(message)) or RecordDict())
    ask(grid, content_of(MODEL))
    ask(grid, content_of(values))
    np.testing.assert_array_equal(seen[1], values)


def test_each_node_may_get_a_model_of_its_own():
    seen = []
    _, grid = federation(lambda message: seen.append(weights(message)) or RecordDict())
    models = {10: MODEL, 11: MODEL + STEP}
    grid.send_and_receive(Message(content_of(m), node, "train") for node, m in models.items())
    np.testing.assert_array_equal(seen, list(models.values()))


def test_nodes_may_take_turns_with_models_of_their_own():
    seen = []
    local, grid = federation(lambda message: seen.append(weights(message)) or RecordDict())
    models = {10: MODEL, 11: MODEL + MODEL[::-1] / 4}
    for turn in range(3):
        local.traffic.clear()
        for node, model in models.items():
            ask(grid, content_of(model + turn * STEP), [node])
            assert np.abs(seen[-1] - model - turn * STEP).max() < 0.05
    assert max(local.sent("down")) < DIFFERENCE


@pytest.mark.parametrize("stated", [False, True])
@pytest.mark.parametrize("gap", [MODEL[::-1] / 4, MODEL[::-1] - MODEL], ids=["near", "far"])
def test_groups_of_nodes_may_have_models_of_their_own(gap, stated):
    seen = []
    local, grid = federation(
        lambda message: seen.append(weights(message)) or RecordDict(), nodes=4, models=["model"]
    )
    groups = [((10, 11), MODEL), ((12, 13), MODEL + gap)]
    ask(grid, content_of(MODEL), local.get_node_ids())
    for round in 2, 3, 4:
        local.traffic.clear()
        for nodes, model in groups:
            content = content_of(model + round * STEP)
            content["config"] = ConfigRecord({"server-round": round} if stated else {})
            ask(grid, content, nodes)
            assert np.abs(seen[-2:] - model - round * STEP).max() < 0.1
        groups.reverse()
    assert max(local.sent("down")) < DIFFERENCE


def test_groups_that_have_a_round_each_get_their_own_distant_models():
    seen = []
    _, grid = federation(
        lambda message: seen.append(weights(message)) or RecordDict(), nodes=4, models=["model"]
    )
    for round, (nodes, model) in enumerate([((10, 11), MODEL), ((12, 13), -MODEL)] * 2, 1):
        content = content_of(model)
        content["config"] = ConfigRecord({"server-round": round})
        ask(grid, content, nodes)
        np.testing.assert_array_equal(seen[-2:], [model, model])


def test_sampled_groups_share_one_model():
    local, grid = federation(lambda message: RecordDict(), nodes=4)
    local.apps[10].evaluate()(lambda message, context: Message(RecordDict(), reply_to=message))
    ask(grid, content_of(MODEL), local.get_node_ids())
    local.traffic.clear()
    for round in 2, 3, 4:
        for steps, kind, nodes in (0, "train", (10, 11)), (1, "evaluate", (12, 13)):
            content = content_of(MODEL + (2 * round + steps) * STEP)
            content["config"] = ConfigRecord({"server-round": round})
            replies = grid.send_and_receive(Message(content, node, kind) for node in nodes)
            assert [reply.has_content() for reply in replies] == [True, True]
    assert max(local.sent("down")) < 2 * DIFFERENCE


def test_a_reply_under_another_key_and_dtype_is_a_difference_too():
    local, grid = federation(lambda m: content_of((weights(m) + STEP).astype("f4"), "trained"))
    (reply,) = ask(grid, content_of(MODEL.astype("f8")))
    assert weights(reply, "trained").dtype == "f4"
    assert local.sent("up")[-1] < DIFFERENCE


@pytest.mark.parametrize(("narrow", "wide"), [("f2", "f4"), ("f4", "f8")])
def test_a_reply_wider_than_the_model_is_not_rounded(narrow, wide):
    trained = MODEL.astype(wide) + STEP
    _, grid = federation(lambda _: content_of(trained), "zstd")
    (reply,) = ask(grid, content_of(MODEL.astype(narrow)))
    np.testing.assert_array_equal(weights(reply), trained, strict=True)
    local, grid = federation(lambda _: content_of(trained))
    ask(grid, content_of(MODEL.astype(narrow)))
    assert local.sent("up")[-1] < DIFFERENCE


def test_a_model_may_have_a_mask_of_bools():
    _, grid = federation(lambda message: message.content)
    content = content_of(MODEL)
    content["model"]["mask"] = Array(MODEL[0] > 0)
    (reply,) = ask(grid, content)
    np.testing.assert_array_equal(reply.content["model"]["mask"].numpy(), MODEL[0] > 0, strict=True)


def test_nothing_is_readable_on_the_wire_or_in_the_state(key, states):
    local, grid = federation(lambda message: message.content, f"encrypted:key_file={key}")
    content = content_of(MODEL)
    content["metrics"] = MetricRecord({"a secret loss": 0.25})
    assert dict(ask(grid, content)[0].content["metrics"]) == {"a secret loss": 0.25}
    stored = [file.read_bytes() for file in states.rglob("*") if file.is_file()]
    assert stored and all(folder.stat().st_mode & 0o77 == 0 for folder in states.iterdir())
    for data in [*(data for *_, data in local.traffic), *stored]:
        assert b"secret" not in data and MODEL.tobytes()[:16] not in data


def test_a_reply_cannot_be_replayed(key):
    local, grid = federation(spec=f"{SPEC}+encrypted:key_file={key}")
    ask(grid, content_of(MODEL), (10, 11))
    first = []
    local.tamper = lambda r: first.append(r.content) or Message(first[0], metadata=r.metadata)
    replies = ask(grid, content_of(MODEL), (10, 11)) + ask(grid, content_of(MODEL))
    assert [reply.has_error() for reply in replies] == [False, True, True]


def test_one_side_alone_fails_clearly(key):
    (reply,) = ask(federation()[0], content_of(MODEL))
    assert "needs fx_pipelines.flower.Grid" in reply.error.reason
    for answer in (trainer, lambda _: content_of(MODEL)):
        with pytest.raises(InputError, match=r"have fx_pipelines\.flower\.mod"):
            ask(federation(answer, coded=False)[1], content_of(MODEL))
    with pytest.raises(InputError, match="not encrypted"):
        ask(flower.Grid(federation(spec=f"encrypted:key_file={key}")[0], SPEC), content_of(MODEL))


class OlderClient(NumPyClient):
    def get_parameters(self, config):
        return [MODEL]

    def fit(self, parameters, config):
        return [parameters[0] + STEP], 100, {}

    def evaluate(self, parameters, config):
        return 0.5, 1, {}


@pytest.mark.parametrize("secure", [False, True])
def test_a_numpy_client_with_and_without_secure_aggregation(secure):
    mods = [flower.mod(SPEC), *[secaggplus_mod] * secure]
    local = LocalGrid(ClientApp(lambda context: OlderClient().to_client(), mods=mods), 3)
    strategy = FedAvg(initial_parameters=ndarrays_to_parameters([MODEL]) if secure else None)
    context = Context(RUN, 1, {}, RecordDict(), {})
    context = LegacyContext(context, ServerConfig(num_rounds=4), strategy)
    fit = SecAggPlusWorkflow(3, 2) if secure else None
    DefaultWorkflow(fit_workflow=fit)(flower.Grid(local, SPEC), context)
    (final,) = context.state.array_records["parameters"].to_numpy_ndarrays()
    assert np.std(final - MODEL - 4 * STEP) < 2 * np.std(STEP)
    assert len(context.history.losses_distributed) == 4
    assert max(local.sent("down")[-6:]) < DIFFERENCE
    assert secure or max(local.sent("up")[-6:]) < DIFFERENCE


def test_the_state_is_on_disk_until_the_run_is_over(states):
    local, grid = federation()
    with grid:
        ask(grid, content_of(MODEL), (10, 11))
        assert len(list(states.iterdir())) == 3
        assert local.contexts[10].ByteSize() < 100
    assert not list(states.iterdir())


def test_only_the_states_of_abandoned_runs_are_cleared_away(states):
    for name in "fx-run-1-10", "fx-run-2-10", "other":
        (states / name).mkdir(parents=True)
    for name in "fx-run-1-10", "other":
        os.utime(states / name, (0, 0))
    ask(federation()[1], content_of(MODEL))
    assert not (states / "fx-run-1-10").exists()
    assert (states / "fx-run-2-10").exists() and (states / "other").exists()


@pytest.mark.parametrize("form", ["arrays", "file", "record", "another"])
def test_a_node_that_has_the_first_model_does_not_download_it(form, caplog):
    arrays = {"w": MODEL, "count": np.array(0)}
    record = ArrayRecord({name: Array(array) for name, array in arrays.items()})
    np.savez("start.npz", **arrays)
    forms = {"arrays": arrays, "file": "start.npz", "record": lambda context: record}
    local, grid = federation(start=forms.get(form, {"w": MODEL + STEP}))
    (reply,) = ask(grid, RecordDict({"model": record}))
    assert np.std(weights(reply) - MODEL - STEP) < np.std(STEP)
    assert (sum(local.sent("down")) < 1500) == (form != "another")


def test_a_new_node_with_the_first_model_catches_up_by_differences():
    local, grid = federation(start={"w": MODEL})
    for steps in range(3):
        ask(grid, content_of(MODEL + steps * STEP))
    assert ask(grid, content_of(MODEL + 2 * STEP), (11,))[0].has_content()
    assert max(local.sent("down")) < 2 * DIFFERENCE


def test_bfloat16_is_coded_and_keeps_its_type():
    def values(message):
        assert message.content["model"]["w"].dtype == "bfloat16"
        return weights(message).view(ml_dtypes.bfloat16).astype("f4")

    def narrow(array):
        return content_of(array.astype(ml_dtypes.bfloat16))

    local, grid = federation(lambda message: narrow(values(message) + 10 * STEP))
    for model in MODEL, MODEL + 10 * STEP:
        (reply,) = ask(grid, narrow(model))
        assert np.std(values(reply) - model - 10 * STEP) < 10 * np.std(STEP)
    assert max(local.sent("down")[-1], local.sent("up")[-1]) < DIFFERENCE


def test_an_array_that_is_stored_by_columns_keeps_its_values():
    _, grid = federation(lambda message: message.content)
    np.testing.assert_array_equal(weights(ask(grid, content_of(MODEL.T))[0]), MODEL.T)


@pytest.mark.parametrize("models", [[], ["model"]])
def test_a_model_that_starts_at_zero_is_coded_if_it_is_declared(models):
    local, grid = federation(models=models)
    ask(grid, content_of(0 * MODEL))
    ask(grid, content_of(STEP))
    assert (max(local.sent("up")[1], local.sent("down")[-1]) < DIFFERENCE) == bool(models)


def test_an_apps_own_error_stays_its_own():
    def fail(message):
        raise MemoryError("no room")

    replies = ask(federation(fail)[1], content_of(MODEL), (10, 11))
    expected = 2, "<class 'MemoryError'>:<'no room'>"
    assert [(reply.error.code, reply.error.reason) for reply in replies] == [expected] * 2


def test_a_run_in_which_no_node_loads_the_app_ends_at_once():
    local, grid = federation()
    local.tamper = lambda reply: Message(Error(1, "cannot load"), metadata=reply.metadata)
    with pytest.raises(InputError, match="no node could load the ClientApp"):
        ask(grid, content_of(MODEL))


def test_what_the_grid_knows_of_its_nodes_is_passed_on():
    local, grid = federation()
    local.get_nodes = lambda: [SimpleNamespace(node_id=10, status="online")]
    assert grid.get_nodes() == local.get_nodes()


@pytest.mark.parametrize("spec", ["quantise", "encrypted:key_file=missing.key"])
def test_a_wrong_spec_fails_when_the_mod_is_built(spec):
    with pytest.raises(Exception, match=r"quantise|missing\.key"):
        flower.mod(spec)


def test_each_node_may_have_a_key_of_its_own(key):
    def spec(key):
        return f"{SPEC}+encrypted:key_file={key}"

    own = [spec(new_key(f"{number}.key")) for number in range(3)]
    mod = flower.mod(lambda _: spec(key), own=lambda c: own[c.node_config["partition-id"]])
    app = ClientApp(mods=[mod])
    app.train()(lambda message, context: Message(trainer(message), reply_to=message))
    grid = flower.Grid(LocalGrid(app, 3), spec(key), sites={"10": own[0], "11": own[2]})
    replies = ask(grid, content_of(MODEL), (10, 11, 12))
    answered = {reply.metadata.src_node_id: reply.has_content() for reply in replies}
    assert answered == {10: True, 11: False}
    assert grid.get_node_ids() == [10, 11]


def test_each_round_is_logged_once_under_the_strategys_number(caplog):
    caplog.set_level(logging.INFO, "fx_pipelines")
    with federation()[1] as grid:
        for round in 4, 5:
            content = content_of(MODEL + round * STEP)
            content["config"] = ConfigRecord({"server-round": round})
            ask(grid, content)
    lines = [line for line in caplog.messages if " up" in line]
    assert len(lines) == 2 and "Round 4" in lines[0] and "Round 5" in lines[1]


def test_a_release_that_is_too_old_is_refused():
    Path("flwr.py").write_text("__version__ = '1.17.0'")
    result = subprocess.run(
        [sys.executable, "-c", "import fx_pipelines.flower"],
        env={**os.environ, "PYTHONPATH": f".:{ROOT}/pipelines/python"},
        capture_output=True,
        text=True,
    )
    assert "or later, and this is 1.17.0" in result.stderr
