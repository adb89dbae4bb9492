"""The rounds of fx_pipelines.openfl, without OpenFL: what the two ends say to each other."""

import numpy as np
import pytest

from fx_pipelines import InputError, MissingBaseError
from fx_pipelines._exchange import TRAINED, AggregatorEnd, Key, Results, SiteEnd, restore_dtype
from support import new_key

SPEC = "quantize:bits=1+encrypted:key_file=model.key"
SIZE = 65536
SCORE = Key("accuracy", 0, True, ("metric", "validate_agg"))
rng = np.random.default_rng(0)


def noise():
    return rng.standard_normal(SIZE).astype("f4")


def adam(step):
    variance = (10 ** rng.uniform(-12, 0, SIZE)).astype("f4")
    return {"exp_avg": noise(), "exp_avg_sq": variance, "step": np.array(step, "f4")}


def trained(round, arrays):
    return Results(7, {Key(name, round, False, TRAINED): array for name, array in arrays.items()})


def by_name(results):
    return {key.name: array for key, array in results.tensors.items()}


def synchronize(site, hub):
    offer = hub.offer(site.site.name, site.request)
    site.accept(offer)
    if site.round < 0:  # It has only learned which run this is.
        offer = hub.offer(site.site.name, site.request)
        site.accept(offer)
    assert site.round == hub.round
    assert all(np.array_equal(site.tensors[name], hub.model[name]) for name in hub.model)
    return len(offer)


def advance(hub, state=(), wants_state=True):
    model = {**hub.model, "w": hub.model["w"] + noise() / 100}
    hub.begin(hub.round + 1, model, dict(state), wants_state=wants_state)


def new_hub():
    hub = AggregatorEnd(SPEC)
    hub.begin(0, {"w": noise(), "mask": np.array([True, False])}, {}, wants_state=True)
    return hub


@pytest.fixture
def hub():
    new_key("model.key")
    return new_hub()


def new_site(hub, shares_state=False):
    site = SiteEnd(SPEC, "a", shares_state=shares_state)
    synchronize(site, hub)
    return site


def test_differences_go_both_ways(hub):
    site = new_site(hub)
    for round in range(3):
        weights = site.tensors["w"] + noise() / 100
        upload = site.write("train", trained(round, {"w": weights, **adam(1)}))
        results = hub.read(upload, "train", "a")
        assert results.weight == 7 and list(by_name(results)) == ["w"]
        assert np.std(by_name(results)["w"] - weights) < 0.01
        advance(hub)
        assert max(len(upload), synchronize(site, hub)) < 4 * SIZE / 24


def test_a_straggler_catches_up_and_a_newcomer_gets_it_whole(hub):
    site = new_site(hub)
    late = site.write("train", trained(0, {"w": noise()}))
    advance(hub)
    advance(hub)
    with pytest.raises(InputError, match="round"):
        hub.read(late, "train", "a")
    assert synchronize(site, hub) < 4 * SIZE / 12
    assert synchronize(SiteEnd(SPEC, "b", shares_state=False), hub) > 3 * SIZE


def test_metrics_are_exact_hidden_and_bound(hub):
    note = new_site(hub).write("validate", Results(1, {SCORE: np.array(0.123456789)}))
    assert hub.read(note, "validate", "a").tensors == {SCORE: 0.123456789}
    assert b"accuracy" not in note and np.array(0.123456789).tobytes() not in note
    for task, site in (("validate", "b"), ("train", "a")):
        with pytest.raises(InputError):
            hub.read(note, task, site)
    with pytest.raises(InputError):
        hub.read(note[:-9], "validate", "a")


def test_even_a_score_of_another_model_is_refused(hub):
    site, restarted = new_site(hub), new_hub()
    with pytest.raises(MissingBaseError):
        restarted.read(site.write("validate", Results(1, {SCORE: np.array(1.0)})), "validate", "a")
    synchronize(site, restarted)


def test_a_site_that_lacks_the_base_is_unharmed(hub):
    site = new_site(hub)
    advance(hub)
    other = new_site(hub)
    advance(hub)
    with pytest.raises(MissingBaseError):
        site.accept(hub.offer("a", other.request))
    synchronize(site, hub)


def test_nothing_plain_is_taken(hub):
    plain = AggregatorEnd("zstd")
    plain.begin(0, hub.model, {}, wants_state=False)
    with pytest.raises(InputError, match="encrypted"):
        synchronize(new_site(hub), plain)
    site = SiteEnd("zstd", "a", shares_state=False)
    synchronize(site, plain)
    with pytest.raises(InputError, match="encrypted"):
        hub.read(site.write("train", trained(0, {"w": noise()})), "train", "a")


@pytest.mark.parametrize("spec", [SPEC, "quantize:bits=0.25,min_size=0"])
def test_shared_optimizer_state_stays_sound(hub, spec):
    model, hub = hub.model, AggregatorEnd(spec)
    hub.begin(0, model, {}, wants_state=True)
    site = SiteEnd(spec, "a", shares_state=True)
    synchronize(site, hub)
    for round in range(4):
        state = adam(1237 * (round + 1))
        got = by_name(hub.read(site.write("train", trained(round, state)), "train", "a"))
        advance(hub, got, wants_state=round < 3)
        synchronize(site, hub)
        np.testing.assert_allclose(site.tensors["exp_avg_sq"], state["exp_avg_sq"], rtol=0.02)
        assert site.tensors["step"] == state["step"]
    assert not hub.read(site.write("train", trained(4, adam(1))), "train", "a").tensors


def test_only_a_site_that_shares_state_gets_it(hub):
    advance(hub, adam(1))
    assert "step" not in new_site(hub).tensors
    site = new_site(hub, shares_state=True)
    assert "step" in site.tensors
    advance(hub)
    synchronize(site, hub)
    assert "step" not in site.tensors


def test_an_average_gets_its_dtype_back():
    assert restore_dtype(np.array(3.9999999999), np.dtype("i8")) == 4
    assert restore_dtype(np.array([0.5]), np.dtype("f4")).dtype == "f4"
