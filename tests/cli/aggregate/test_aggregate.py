"""`fx model aggregate`, against NumPy."""

import numpy as np
import pytest

from support import (
    CHUNK,
    assert_identical,
    fx,
    fx_json,
    gaussian,
    load,
    new_key,
    pack,
    refused,
    small_model,
    write_plan,
    write_safetensors,
)
from support.aggregation import METHODS, WEIGHTS, aggregate, trained_model, write_sites


@pytest.mark.parametrize("count", [1, 2, 6, 7])
@pytest.mark.parametrize("method", METHODS)
def test_methods_match_numpy(method, count):
    sites = [{"w": gaussian(CHUNK + 3, seed=i), "b": gaussian(5, seed=i) * i} for i in range(count)]
    weights = WEIGHTS[:count]
    trim = ("--trim", 0) if method == "trimmed-mean" and count < 3 else ()
    got = aggregate(
        write_sites(sites), "--method", method, "-w", ",".join(map(str, weights)), *trim
    )
    for name in ("w", "b"):
        want = METHODS[method](np.array([site[name] for site in sites], "f8"), weights)
        np.testing.assert_allclose(got[name], want, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("method", METHODS)
def test_what_is_the_same_at_every_site_passes_through(method):
    causal = np.triu(np.full((8, 8), -np.inf, "f4"), 1)
    same = {
        "mask": causal,
        "half mask": causal.astype("f2"),
        "bool": causal == 0,
        "seed": np.array([2**63 - 1, 7]),
        "double": gaussian(500).astype("f8") / 3,
    }
    sites = [{**same, "biased": causal + np.float32(i / 2)} for i in range(3)]
    got = aggregate(write_sites(sites), "--method", method, "-w", "0,0.1,0.7")
    np.testing.assert_array_equal(np.isinf(got.pop("biased")), np.isinf(causal))
    assert_identical(got, {**same, "half mask": causal})


@pytest.mark.parametrize("other", [np.inf, 0])
def test_an_infinity_that_differs_is_refused(other):
    paths = write_sites([{"w": np.float32([1, -np.inf])}, {"w": np.float32([1, other])}])
    for order in (paths, paths[::-1]):
        refused("model", "aggregate", *order, "-o", "x.npz", saying="not the same at every site")


def test_counters_round_to_nearest_even():
    sites = [{"n": np.array([1, 2, -3, 2**52])}, {"n": np.array([2, 3, -4, 2**52 + 2])}]
    got = aggregate(write_sites(sites), "--role", "n=counter")
    assert got["n"].tolist() == [2, 2, -4, 2**52 + 1]
    paths = write_sites([{"n": np.array(2**53)}, {"n": np.array(2**53 + 1)}])
    refused("model", "aggregate", *paths, "-o", "x.npz", saying=["site-1", "2^53"])


def test_mixed_inputs_get_the_plans_pipeline_and_the_next_round():
    a = pack(trained_model(1), "encrypted", "--key-file", new_key(), "--round", 4, to="a.pbuf")
    b = pack(dict(reversed(trained_model(2).items())), "kc", "--round", 4, to="b.pbuf")
    c = write_safetensors("c.safetensors", {k: v.astype("f2") for k, v in trained_model(3).items()})
    write_plan("{template: encrypted, settings: {key_file: model.key}}")
    result = fx("model", "aggregate", a, b, c, "-o", "next.pbuf", "-w", "1,2,4.5")
    assert "Total weight: 7.5" in result.stdout
    report = fx_json("model", "inspect", "next.pbuf", "--json")
    assert (report["round"], report["pipeline"]["name"]) == (5, "encrypted")
    write_plan()
    sites = [load(path, "--key-file", "model.key")["fc.weight"] for path in (a, b, c, "next.pbuf")]
    np.testing.assert_allclose(sites[3], np.average(sites[:3], 0, [1, 2, 4.5]), atol=1e-8)


def test_averages_of_averages_compose():
    paths = write_sites(trained_model(i) for i in range(4))
    totals = [
        fx_json("model", "aggregate", *part, "-w", weights, "-o", name, "--json")["total_weight"]
        for part, weights, name in [(paths[:2], "1,2", "x.npz"), (paths[2:], "3,4", "y.pt")]
    ]
    composed = aggregate(["x.npz", "y.pt"], "-w", ",".join(map(str, totals)))
    for name, array in aggregate(paths, "-w", "1,2,3,4").items():
        np.testing.assert_allclose(composed[name], array, atol=2e-8)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("change", "saying"),
    [
        ({"fc.bias": gaussian(41)}, "shape [41]"),
        ({"extra": gaussian(1)}, "'extra'"),
        ({"fc.bias": np.full(40, np.nan, "f4")}, "NaN"),
        ({"fc.bias": np.full(40, np.inf, "f2")}, "infinite"),
    ],
)
def test_a_bad_site_is_named(method, change, saying):
    paths = write_sites([small_model(), {**small_model(), **change}, small_model()])
    command = "model", "aggregate", *paths, "-o", "x.pbuf", "--method", method
    if method == "median" and saying in ("NaN", "infinite"):  # It withstands one site of three.
        assert "so it is left out" in fx(*command).stderr
        command = *command, "--strict", "--force"
    refused(*command, saying=["site-1.safetensors", saying])


@pytest.mark.parametrize(
    ("weights", "saying"),
    [("1,-2", "site-1"), ("nan,1", "site-0"), ("1,", "site-1"), ("1", "for 2"), ("0,0", "up to 0")],
)
def test_bad_weights(weights, saying):
    paths = write_sites([small_model()] * 2)
    refused("model", "aggregate", *paths, "-o", "x.pbuf", "-w", weights, saying=saying, status=2)


@pytest.mark.parametrize("method", METHODS)
def test_a_method_says_which_options_it_has_no_use_for(method):
    command = "model", "aggregate", *write_sites(map(trained_model, range(3))), "--method", method
    warnings = fx(*command, "-w", "1,2,3", "-o", "x.npz").stderr
    assert ("every site alike" in warnings) == (method in ("median", "trimmed-mean"))
    if method != "trimmed-mean":
        saying = "--trim is for the method trimmed-mean"
        refused(*command, "--trim", 0.1, "-o", "y.npz", saying=saying, status=2)
