"""Flower's stock strategies over masked sums, with the nodes in this process."""

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server import strategy as older
from flwr.server.workflow import DefaultWorkflow
from flwr.serverapp.strategy import FedAdam, FedAvg

from fx_pipelines import InputError, flower
from fx_pipelines.federation import Hub, NoSum
from support import gaussian
from support.flower import RUN, LocalGrid
from support.roster import new_roster

SPEC = "masked:roster=roster,bits=8"
EXAMPLES = {10: 1234, 11: 300, 12: 2000, 13: 700}
MODEL = {
    "w": gaussian(100, 100),
    "scale": np.array(2, "f4"),
    "positions": np.arange(7),
    "bn.num_batches_tracked": np.array(0),
}


def record(model):
    return ArrayRecord({name: Array(np.asarray(array)) for name, array in model.items()})


def step(node, round):
    return (gaussian(100, 100, seed=node) + gaussian(100, 100, seed=100 * node + round)) / 100


def train(message, node):
    """As torch does, it loads the model into its own dtypes."""
    model = {k: a.numpy().astype(MODEL[k].dtype) for k, a in message.content["arrays"].items()}
    model["w"] += step(node, message.content["config"]["server-round"])
    model["scale"] += node / 1000
    model["bn.num_batches_tracked"] += 6
    metrics = MetricRecord({"num-examples": EXAMPLES[node], "loss": node})
    return RecordDict({"arrays": record(model), "metrics": metrics})


def mods(start=None):
    return [flower.mod(lambda context: f"{SPEC},key_file={context.node_id}.key", start=start)]


def nodes(answer=train, count=3, masked=True):
    app = ClientApp(mods=mods(MODEL) if masked else [])
    app.train()(lambda asked, context: Message(answer(asked, context.node_id), reply_to=asked))
    scores = RecordDict({"metrics": MetricRecord({"num-examples": 5, "accuracy": 0.5})})
    app.evaluate()(lambda asked, _: Message(scores, reply_to=asked))
    new_roster(list(EXAMPLES)[:count])
    return LocalGrid(app, count)


def run(grid, strategy=None, rounds=3, **options):
    """The nodes have the first model, so each reply that is not lost is there at once."""
    return (strategy or FedAvg()).start(grid, record(MODEL), rounds, timeout=0, **options)


def distance(ours, plain):
    return np.std(ours - plain) / np.std(plain - MODEL["w"])


@pytest.mark.parametrize("strategy", [FedAvg, lambda: FedAdam(eta=0.01, tau=0.01)])
def test_a_stock_strategy_gets_what_it_would_without_masks(strategy):
    plain, local = run(nodes(masked=False), strategy()).arrays, nodes()
    result = run(flower.Grid(local, SPEC), strategy())
    assert distance(result.arrays["w"].numpy(), plain["w"].numpy()) < 0.05
    np.testing.assert_allclose(result.arrays["scale"].numpy(), plain["scale"].numpy(), atol=2e-3)
    np.testing.assert_allclose(result.arrays["positions"].numpy(), MODEL["positions"], atol=1e-6)
    if strategy is FedAvg:
        assert result.arrays["bn.num_batches_tracked"].numpy() == pytest.approx(18)
    assert result.train_metrics_clientapp[3]["loss"] == pytest.approx(11)
    assert result.evaluate_metrics_clientapp[3]["accuracy"] == pytest.approx(0.5)
    assert len(local.sent("up")) == 3 * 2 * 3  # Rounds, training and evaluation, nodes.
    assert max(local.sent("up")[-6:]) < MODEL["w"].nbytes / 3


def test_neither_a_weight_nor_a_scalar_of_one_node_reaches_the_server(monkeypatch):
    parcels, unpack = [], Hub.unpack
    monkeypatch.setattr(Hub, "unpack", lambda *given: parcels.append(unpack(*given)) or parcels[-1])
    seen = []
    strategy = FedAvg(fraction_evaluate=0, train_metrics_aggr_fn=lambda r, _: seen.extend(r))
    run(flower.Grid(nodes(), SPEC), strategy, 1)
    assert [each["metrics"]["num-examples"] for each in seen] == pytest.approx([1178] * 3)
    assert [parcel.weight for parcel in parcels] == [1, 1, 1]
    for parcel in parcels:
        clear = flower.content_of(type(parcel)(0, data=parcel.data))
        assert clear["metrics"]["num-examples"] == 1
        assert not any(array.data for array in clear["arrays"].values())


def test_a_numpy_client():
    class Client(NumPyClient):
        def __init__(self, context):
            self.node = context.node_id

        def fit(self, parameters, config):
            return [parameters[0] + step(self.node, 0)], EXAMPLES[self.node], {}

    new_roster([10, 11, 12])
    local = LocalGrid(ClientApp(lambda context: Client(context).to_client(), mods=mods()), 3)
    models = []
    strategy = older.FedAvg(
        fraction_evaluate=0,
        min_fit_clients=3,
        min_available_clients=3,
        initial_parameters=ndarrays_to_parameters([MODEL["w"]]),
        evaluate_fn=lambda round, arrays, config: models.append(arrays[0]),
    )
    context = LegacyContext(Context(RUN, 0, {}, RecordDict(), {}), ServerConfig(2), strategy)
    DefaultWorkflow()(flower.Grid(local, SPEC), context)
    mean = np.average([step(node, 0) for node in local.apps], 0, [1234, 300, 2000])
    assert distance(models[-1], MODEL["w"] + 2 * mean) < 0.05


def test_sampling_is_refused_before_any_training():
    local = nodes()
    with pytest.raises(InputError, match="sampled 2 nodes, and a masked sum needs all 3"):
        run(flower.Grid(local, SPEC), FedAvg(fraction_train=0.5))
    assert not local.traffic


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"optimizer": record({"m": gaussian(9)})}, "'optimizer' would go up without a mask"),
        ({"more": ArrayRecord({"x": Array("", (), "own", b"1")})}, "'x' of 'more' would go up"),
        ({"metrics": MetricRecord({"samples": 9})}, "needs its weight as"),
    ],
)
def test_a_reply_that_would_leak_ends_the_run(change, words):
    local = nodes(lambda message, node: RecordDict({**train(message, node), **change}))
    with pytest.raises(NoSum, match=words):
        run(flower.Grid(local, SPEC))
    assert max(local.sent("up")) < 1000


def losing(local, rounds):
    """Node 12's replies get lost in those rounds."""

    def after(round, _):
        is_lost = round + 1 in rounds
        local.tamper = lambda reply: None if is_lost and reply.metadata.src_node_id == 12 else reply

    return after


def test_a_round_without_one_node_is_skipped_and_two_end_the_run(caplog):
    local = nodes()
    result = run(flower.Grid(local, SPEC), evaluate_fn=losing(local, [2]))
    assert list(result.train_metrics_clientapp) == [1, 3]
    assert "nothing came from '12'" in caplog.text
    steps = [step(node, 1) + step(node, 3) for node in local.apps]
    expected = MODEL["w"] + np.average(steps, 0, [1234, 300, 2000])
    assert distance(result.arrays["w"].numpy(), expected) < 0.05
    with pytest.raises(NoSum, match="nothing came from '12'"):
        run(flower.Grid(local, SPEC), evaluate_fn=losing(local, [2, 3]))


def test_the_run_goes_on_with_a_new_roster():
    local = nodes(count=4)
    grid = flower.Grid(local, SPEC)
    arrays = run(grid, rounds=2).arrays
    del local.apps[13]
    with pytest.raises(InputError, match="needs all 4"):
        FedAvg().start(grid, arrays, 1)
    new_roster(local.apps)
    moved = FedAvg().start(grid, arrays, 1).arrays["w"].numpy() - arrays["w"].numpy()
    expected = np.average([step(node, 1) for node in local.apps], 0, [1234, 300, 2000])
    assert np.std(moved - expected) < 0.1 * np.std(expected)
