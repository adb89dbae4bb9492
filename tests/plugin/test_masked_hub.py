"""A Hub and its Sites under `masked`."""

import shutil

import numpy as np
import pytest

from fx_pipelines import InputError, MissingBaseError
from fx_pipelines.federation import Hub, Kind, NoSum, Parcel, Record, Site
from support import gaussian, new_key
from support.roster import new_roster

WEIGHTS = {"a": 1234.0, "b": 300.0, "c": 2000.0}
MODEL = {"w": gaussian(200, 200), "bias": gaussian(200), "bn.num_batches_tracked": np.array(5)}
SIZE = MODEL["w"].nbytes
STEP = 0.01


class Federation:
    def __init__(self, settings="bits=8", then="", names=WEIGHTS, **options):
        new_roster(names)
        self.spec, self.then, self.options = f"masked:roster=roster,{settings}", then, options
        self.hub = self.new_hub()
        self.sites = {name: self.new_site(name) for name in names}
        self.model, self.round, self.down = MODEL, 0, {}

    def new_hub(self):
        return Hub(self.spec + self.then, state="hub", **self.options)

    def site_spec(self, name):
        return f"{self.spec},key_file={name}.key{self.then}"

    def new_site(self, name):
        return Site(self.site_spec(name), name, state=name)

    def fetch(self, name):
        parcel = Parcel(self.round, {"model": Record(self.model)})
        self.down[name] = self.hub.pack(name, parcel, "train")
        return self.sites[name].unpack(self.down[name], "train").records["model"].arrays

    def reply(self, name, seed=0):
        record = Record(trained(self.fetch(name), name, self.round + seed))
        parcel = Parcel(self.round, {"model": record}, weight=WEIGHTS.get(name, 1))
        return self.sites[name].pack(parcel, "train")

    def gather(self, names=None):
        for name in names or self.sites:
            self.hub.unpack(name, self.reply(name), "train", self.round)

    def finish(self):
        """Returns how far the sum is from the true average, as a share of the update."""
        models = [trained(self.model, name, self.round)["w"] for name in self.sites]
        true = np.average(models, 0, [WEIGHTS.get(name, 1) for name in self.sites])
        self.total = self.hub.sum(self.sites)
        error = np.std(self.total.model["w"] - true) / np.std(true - self.model["w"])
        self.model, self.round = dict(self.total.model), self.round + 1
        return error

    def run(self, rounds=1):
        return max(self.gather() or self.finish() for _ in range(rounds))


def trained(model, name, seed):
    random = np.random.default_rng([ord(name), seed])
    moved = {
        k: model[k] + random.normal(0, STEP, model[k].shape).astype("f4") for k in ("w", "bias")
    }
    return {**moved, "bn.num_batches_tracked": model["bn.num_batches_tracked"] + 10}


@pytest.mark.parametrize("then", ["", "+encrypted:key_file=model.key"])
def test_the_hub_gets_the_weighted_average_and_nothing_of_one_site(then):
    new_key()
    run = Federation(then=then)
    assert run.run(3) < 0.15
    assert run.total.weight == pytest.approx(sum(WEIGHTS.values()))
    assert run.total.sites == tuple(WEIGHTS)
    assert run.model["bn.num_batches_tracked"] == 35
    np.testing.assert_allclose(
        run.total.update["w"], run.model["w"] - run.hub.model["w"], atol=1e-6
    )
    reply = run.reply("a")
    assert sum(map(len, reply)) < SIZE / 3.5
    parcel = run.hub.unpack("a", reply, "train", run.round)
    assert parcel.weight == 1
    assert parcel.records == {"model": Record({}, Kind.MASKED, "model")}
    assert run.hub.uploaded() == ["a"]


def test_bare_messages_and_updates():
    run = Federation()
    run.hub.publish(MODEL, 0)
    for number, (name, site) in enumerate(run.sites.items()):
        site.accept(run.hub.download(site.version))
        upload = site.upload_update(
            {"w": np.full((200, 200), STEP * number, "f4")}, 0, weight=number + 1
        )
        with pytest.raises(InputError, match="call collect"):
            run.hub.receive(upload, 0, name)
        run.hub.collect(upload, 0, name)
    total = run.hub.sum()
    np.testing.assert_allclose(total.update["w"], STEP * 8 / 6, rtol=1e-3)
    np.testing.assert_array_equal(total.model["bias"], MODEL["bias"])


def test_a_site_that_is_asked_again_sends_the_same_bytes_whatever_it_trained():
    run = Federation()
    run.run()
    first = run.reply("a")[1:]
    assert run.reply("a", seed=7)[1:] == first
    run.sites["a"] = run.new_site("a")
    assert run.reply("a", seed=8)[1:] == first
    assert run.run() < 0.15


def test_a_site_that_lost_its_upload_does_not_mask_another():
    run = Federation()
    run.reply("a")
    shutil.rmtree("a")
    run.sites["a"] = run.new_site("a")
    with pytest.raises(InputError, match="mask"):
        run.reply("a", seed=7)


def test_a_restarted_hub_and_a_site_without_state_get_the_map():
    run = Federation(rebase=True)
    run.run(2)
    run.gather("ab")
    run.hub = run.new_hub()
    shutil.rmtree("c")
    run.sites["c"] = run.new_site("c")
    run.hub.hear("c", run.sites["c"].hello())
    with pytest.warns(UserWarning, match="residual"):
        assert sum(map(len, run.reply("c"))) < SIZE / 3.5
    assert run.run() < 0.15


def test_a_round_that_lacks_a_site_is_never_summed_and_the_run_goes_on():
    run = Federation()
    run.run()
    run.gather("ab")
    late, version = run.reply("c"), run.hub.version
    with pytest.raises(NoSum, match="nothing came from 'c'") as caught:
        run.hub.sum("abc")
    assert caught.value.missing == ("c",) and run.hub.uploaded() == []
    for hub in run.hub, run.new_hub():
        with pytest.raises(InputError, match="'c' is late"):
            hub.unpack("c", late, "train", run.round)
    run.hub, run.round = hub, run.round + 1
    run.gather()
    assert run.hub.version != version
    with pytest.raises(MissingBaseError):
        run.hub.unpack("c", late, "train")
    assert run.finish() < 0.15


def test_the_run_goes_on_with_a_new_roster():
    run = Federation(names="abcd")
    run.run(2)
    run.gather("abc")
    run.hub.abandon()
    new_roster("abc")
    del run.sites["d"]
    run.hub.set_pipeline(run.spec)
    for name, site in run.sites.items():
        site.set_pipeline(run.site_spec(name))
    run.round += 1
    assert run.hub.roster_size == 3
    assert run.run(2) < 0.15


def test_a_server_s_own_model_goes_down_coded_with_the_map():
    run = Federation("bits=8,down=2", rebase=True)
    for _ in range(3):
        assert run.run() < 0.15
        run.model = {name: array * np.float32(1) for name, array in run.model.items()}
    assert sum(map(len, run.reply("a"))) < SIZE / 3.5
    assert sum(map(len, run.down["a"])) < SIZE / 10
    assert run.sites["a"].model.dtypes["bn.num_batches_tracked"] == "int64"


def test_the_map_counts_as_traffic():
    run = Federation()
    run.run()
    run.hub.publish(run.model, run.round)
    (message,) = run.hub.download(run.sites["a"].version).messages
    assert run.sites["a"].accept(run.hub.download(run.sites["a"].version))._map
    assert f"down {2 * len(message):,} bytes" in run.hub.end_round()


@pytest.mark.parametrize(
    "records",
    [
        {"model": Record(MODEL, Kind.EXACT)},
        {"model": Record({**MODEL, "more": gaussian(3)})},
        {"model": Record({"w": gaussian(200, 200, seed=9) * 100}, Kind.GUESS)},
        {"model": Record(MODEL), "optimizer": Record({"m": gaussian(3)})},
        {"local": Record({"other": gaussian(3)})},
        {"scores": Record({"w": gaussian(3)}, Kind.METRICS)},
    ],
    ids=["exact", "extra array", "no update", "second record", "other model", "no metric"],
)
def test_nothing_goes_up_without_a_mask(records):
    run = Federation()
    run.fetch("a")
    with pytest.raises(InputError, match="would go up without a mask"):
        run.sites["a"].pack(Parcel(0, records), "train")
    with pytest.raises(InputError, match="would go up without a mask"):
        run.sites["b"].upload(MODEL, 0)
    assert run.run() < 0.15  # The refusal has used up no mask.


def test_metrics_go_up_in_the_clear():
    run = Federation()
    records = {"model": Record(run.fetch("a")), "m": Record({"loss": np.array(0.5)}, Kind.METRICS)}
    reply = run.sites["a"].pack(Parcel(0, records), "train")
    assert run.hub.unpack("a", reply, "train").records["m"].arrays["loss"] == 0.5


def test_what_cannot_work_under_masks_is_refused():
    run = Federation()
    with pytest.raises(InputError, match="table=True"):
        Hub(run.spec, table=True)
    with pytest.raises(InputError, match="both begin with 'masked'"):
        Site(run.site_spec("a"), "a", own=f"zstd+encrypted:key_file={new_key()}")
    for party in run.hub, run.sites["a"]:
        with pytest.raises(InputError, match="both begin with 'masked'"):
            party.set_pipeline("zstd")
    with pytest.raises(InputError, match="lacks 'masked'"):
        Hub("zstd").sum()


@pytest.mark.parametrize("rebase", [False, True])
def test_every_dtype_outlives_a_server_that_averages_in_float64(rebase):
    """The arrays are numbered, as a NumPyClient's are, and hold a batch norm's."""
    first = [gaussian(64, 64).astype("f2"), gaussian(64), np.ones(64, "f4"), np.array(0)]
    first += [np.tri(4, dtype=bool), np.array([0, -np.inf], "f4"), np.ones((0, 2), "f4")]
    steps = [np.float16(0.25), 0.25, 0.25, 3, False, 0, 0]
    run = Federation("bits=8,down=8", rebase=rebase)
    model = {str(i): array for i, array in enumerate(first)}
    for round in range(3):
        run.model, run.round = model, round
        for name, site in run.sites.items():
            got = run.fetch(name)
            own = {k: got[k].astype(a.dtype) + step for k, a, step in zip(got, first, steps)}
            run.hub.unpack(name, site.pack(Parcel(round, {"model": Record(own)}), "up"), "up")
        model = {name: array.astype("f8") for name, array in run.hub.sum().model.items()}
    for array, start, step in zip(model.values(), first, steps):
        # Equal values all round the same way, and the residual holds that much.
        np.testing.assert_allclose(array, start.astype("f8") + 3 * step, atol=0.1)
