"""`fx model aggregate --updates`, and sites that are not what they are said to be."""

import numpy as np
import pytest

from support import fx, fx_json, gaussian, load, refused, write_safetensors
from support.aggregation import METHODS, write_sites
from support.decoder.casts import bfloat16, widened

FROM_BASE = ["--base", "base.safetensors"]
OUT = ["-o", "out.safetensors", "--force"]


def network(seed, scale=1):
    shapes = {"body.weight": (32, 16), "body.bias": (32,), "head.weight": (4, 32)}
    return {n: scale * gaussian(*s, seed=10 * seed + i) for i, (n, s) in enumerate(shapes.items())}


BASE = network(0)
UPDATES = [network(site, 0.1) for site in (1, 2, 3)]
WHOLE = [{name: BASE[name] + update[name] for name in BASE} for update in UPDATES]


def combined(models, *options):
    fx("model", "aggregate", *write_sites(models), *options, *OUT)
    return load("out.safetensors")


def assert_refused(models, *options, saying):
    refused("model", "aggregate", *write_sites(models), *options, *OUT, saying=saying)
    combined(models, *options, "--bad-sites", "keep")


@pytest.fixture(autouse=True)
def base_file(own_folder):
    write_safetensors("base.safetensors", BASE)


@pytest.mark.parametrize(
    "options", [*(["--method", m] for m in METHODS), ["--clip", "0.01"], ["--optimizer", "sgd"]]
)
def test_differences_give_what_their_models_give(options):
    want = combined(WHOLE, *FROM_BASE, *options)
    got = combined(UPDATES, *FROM_BASE, "--updates", *options)
    for name in BASE:
        assert got[name].dtype == "f4"
        np.testing.assert_allclose(got[name], want[name], atol=1e-7)


def test_a_small_update_on_a_large_base_is_not_rounded_first():
    write_safetensors("base.safetensors", {"w": np.full(4, 1000.5, "f4")})
    tiny = [{"w": np.full(4, 1e-6, "f4")}]
    options = [*FROM_BASE, "--updates"]
    report = fx_json("model", "aggregate", *write_sites(tiny), *options, "--dry-run", "--json")
    (site,) = report["sites"]
    assert site["norm"] == pytest.approx(2e-6, rel=1e-4)
    got = combined(tiny, *options, "--optimizer", "sgd", "--server-lr", "1e6")
    np.testing.assert_allclose(got["w"], 1001.5, rtol=1e-7)


def test_an_update_of_bfloat16_is_kept():
    base, update = (bfloat16(values) for values in (gaussian(99), gaussian(99, seed=1) / 1000))
    write_safetensors("base.safetensors", {"w": base})
    got = combined([{"w": update}], *FROM_BASE, "--updates")
    assert np.array_equal(got["w"], widened(base) + widened(update))


def test_counters_statistics_and_masks_are_differences_too():
    def model(count, variance, mask, ids):
        return {
            "bn.num_batches_tracked": np.array(count),
            "bn.running_var": np.array([variance], "f4"),
            "mask": np.array([mask, 0], "f4"),
            "ids": np.array(ids),
        }

    base = model(100, 1, -np.inf, [2**60 + 1, 1])
    write_safetensors("base.safetensors", base)
    got = combined([model(10, v, np.nan, [0, 0]) for v in (-0.5, -0.25)], *FROM_BASE, "--updates")
    for name, want in model(110, 0.625, -np.inf, base["ids"]).items():
        assert got[name].dtype == want.dtype and np.array_equal(got[name], want)


def test_indices_are_not_added_to_themselves():
    write_safetensors("base.safetensors", {"ids": np.arange(5)})
    options = [*FROM_BASE, "--updates", *OUT]
    refused("model", "aggregate", "base.safetensors", *options, saying="repeats the base's")


def test_updates_need_a_base():
    paths = write_sites(UPDATES)
    refused("model", "aggregate", *paths, "--updates", *OUT, saying="--base", status=2)


@pytest.mark.parametrize(
    "models",
    [UPDATES[:1], UPDATES, [*WHOLE, UPDATES[0]], [{"head.weight": UPDATES[0]["head.weight"]}]],
)
def test_a_difference_is_no_model(models):
    assert_refused(models, *FROM_BASE, saying="looks like a difference")


def test_a_difference_is_known_without_a_base():
    assert_refused([*WHOLE[:2], UPDATES[2]], saying="one is a difference")
    assert_refused([{"bn.running_var": gaussian(32) - 1}], saying="negative variances")


@pytest.mark.parametrize("models", [WHOLE[:1], [*UPDATES, WHOLE[0]]])
def test_a_model_is_no_difference(models):
    assert_refused(models, *FROM_BASE, "--updates", saying="looks like a model")


def test_sites_must_share_a_starting_model():
    assert_refused([network(1), network(2)], saying="share no starting model")


HONEST = {
    "far": lambda site: {n: BASE[n] + v for n, v in network(site, 1.5).items()},
    "decayed": lambda site: {n: BASE[n] / 5 + v for n, v in network(site, 0.1).items()},
    "new head": lambda site: {**WHOLE[site - 1], "head.weight": network(site, 0.1)["head.weight"]},
    "only a new head": lambda site: {"head.weight": network(site)["head.weight"]},
}


@pytest.mark.parametrize("options", [[], FROM_BASE])
@pytest.mark.parametrize("how", HONEST)
def test_honest_sites_pass(how, options):
    sites = [HONEST[how](site) for site in (1, 2)]
    want = (sites[0]["head.weight"] + sites[1]["head.weight"]) / 2
    np.testing.assert_allclose(combined(sites, *options)["head.weight"], want, atol=1e-7)


@pytest.mark.parametrize("options", [[], ["--updates"]])
def test_a_start_of_zeros_says_nothing(options):
    write_safetensors("base.safetensors", network(0, 0))
    got = combined(UPDATES, *FROM_BASE, *options)
    want = np.mean([update["body.weight"] for update in UPDATES], 0)
    np.testing.assert_allclose(got["body.weight"], want, atol=1e-7)


def test_skip_leaves_out_a_difference_among_models():
    want = combined(WHOLE, *FROM_BASE)
    options = [*FROM_BASE, "--bad-sites", "skip", *OUT]
    report = fx_json("model", "aggregate", *write_sites([UPDATES[0], *WHOLE]), *options, "--json")
    assert [site["marks"] for site in report["sites"]] == [["unrelated"], [], [], []]
    assert np.array_equal(load("out.safetensors")["body.weight"], want["body.weight"])
    refused("model", "aggregate", *write_sites(UPDATES), *options, saying="--updates")
