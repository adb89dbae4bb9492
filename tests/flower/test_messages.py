"""What the Grid and the mod do with each kind of message, and when something goes wrong."""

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
from flwr.common.constant import NOOP_FLWR_AID
from flwr.server import LegacyContext, ServerConfig
from flwr.server.grid.inmemory_grid import InMemoryGrid
from flwr.server.strategy import FedAvg
from flwr.server.superlink.linkstate import LinkStateFactory
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME, NOOP_FEDERATION
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.superlink.federation import NoOpFederationManager

from fx_pipelines import InputError, flower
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


def federation(answer=trainer, spec=SPEC, nodes=2, coded=True):
    app = ClientApp(mods=[flower.mod(spec)] if coded else [])
    app.train()(lambda message, context: Message(answer(message), reply_to=message))
    local = LocalGrid(app, nodes)
    return local, flower.Grid(local, spec)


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
def test_a_node_that_lost_its_state_answers_the_same_request(damaged):
    calls = []
    local, grid = federation(lambda message: calls.append(1) or trainer(message))
    ask(grid, content_of(MODEL))
    if damaged:
        local.contexts[10].state.items[0].array_record.items[0].value.data = b"damaged"
    else:
        local.contexts.clear()
    ids = grid.push_messages([Message(content_of(MODEL + STEP), 10, "train")])
    assert grid.pull_messages(ids) == []
    (reply,) = grid.pull_messages(ids)
    assert reply.metadata.reply_to_message_id == ids[0]
    assert np.std(weights(reply) - MODEL - 2 * STEP) < np.std(STEP)
    assert len(calls) == 2
    local.contexts.clear()
    assert ask(grid, content_of(MODEL + STEP))[0].has_content()


def test_late_replies_are_decoded_against_their_own_model():
    _, grid = federation(lambda message: message.content)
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
    assert max(local.sent("down")[1:]) < 2 * DIFFERENCE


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


def test_a_reply_under_another_key_and_dtype_is_a_difference_too():
    local, grid = federation(lambda m: content_of((weights(m) + STEP).astype("f4"), "trained"))
    (reply,) = ask(grid, content_of(MODEL.astype("f8")))
    assert weights(reply, "trained").dtype == "f4"
    assert local.sent("up")[0] < DIFFERENCE


@pytest.mark.parametrize(("narrow", "wide"), [("f2", "f4"), ("f4", "f8")])
def test_a_reply_wider_than_the_model_is_not_rounded(narrow, wide):
    trained = MODEL.astype(wide) + STEP
    _, grid = federation(lambda _: content_of(trained), "zstd")
    (reply,) = ask(grid, content_of(MODEL.astype(narrow)))
    np.testing.assert_array_equal(weights(reply), trained, strict=True)
    local, grid = federation(lambda _: content_of(trained))
    ask(grid, content_of(MODEL.astype(narrow)))
    assert local.sent("up")[0] < DIFFERENCE


def test_a_model_may_have_a_mask_of_bools():
    _, grid = federation(lambda message: message.content)
    content = content_of(MODEL)
    content["model"]["mask"] = Array(MODEL[0] > 0)
    (reply,) = ask(grid, content)
    np.testing.assert_array_equal(reply.content["model"]["mask"].numpy(), MODEL[0] > 0, strict=True)


def test_nothing_is_readable_on_the_wire_or_in_the_state(key):
    local, grid = federation(lambda message: message.content, f"encrypted:key_file={key}")
    content = content_of(MODEL)
    content["metrics"] = MetricRecord({"a secret loss": 0.25})
    assert dict(ask(grid, content)[0].content["metrics"]) == {"a secret loss": 0.25}
    for data in [*(data for *_, data in local.traffic), local.contexts[10].SerializeToString()]:
        assert b"secret" not in data and MODEL.tobytes()[:16] not in data


def test_a_reply_cannot_be_replayed(key):
    local, grid = federation(spec=f"{SPEC}+encrypted:key_file={key}")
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


def test_around_flowers_own_grid_and_link_state():
    factory = LinkStateFactory(
        FLWR_IN_MEMORY_DB_NAME, NoOpFederationManager(), ObjectStoreFactory()
    )
    state, local = factory.state(), federation()[0]
    node = state.create_node(NOOP_FLWR_AID, "owner", b"key", 60)
    state.activate_node(node, 60)
    run = state.create_run("", "", "", {}, NOOP_FEDERATION, None, NOOP_FLWR_AID, "serverapp")
    grid = flower.Grid(InMemoryGrid(factory), SPEC)
    grid.set_run(state.get_run_info(run_ids=[run])[0])
    local.apps = {node: local.apps[10]}
    assert list(grid.get_node_ids()) == [node]
    for model, trips in [(MODEL, 1), (MODEL + STEP, 2)]:
        local.contexts.clear()
        ids = grid.push_messages([Message(content_of(model), node, "train")])
        for _ in range(trips):
            reply = local.deliver(*state.get_message_ins(node, None))
            reply.metadata.__dict__["_message_id"] = reply.object_id
            assert state.store_message_res(reply)
            replies = grid.pull_messages(ids)
        assert np.std(weights(replies[0]) - model - STEP) < np.std(STEP)
