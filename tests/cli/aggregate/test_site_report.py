"""The sites that `fx model aggregate` marks, on updates that were really trained."""

import functools
from pathlib import Path

import numpy as np
import pytest

from support import files_here, fx, fx_json, joined, read_safetensors, refused, write_safetensors

CLASSES, FEATURES, HIDDEN = 10, 16, 24
MEANS = np.random.default_rng(0).normal(size=(CLASSES, FEATURES))
ALIKE, UNLIKE, DISJOINT = 5, 0.5, 0.05  # The Dirichlet parameter of the sites' shares of labels.
BASE = ("--base", "base.safetensors")
KEEP = ("--bad-sites", "keep")


def train(model, shares, steps, rng):
    """SGD on a network with one hidden layer."""
    w1, b1, w2, b2 = (array.copy() for array in model.values())
    for labels in rng.choice(CLASSES, (steps, 32), p=shares):
        x = MEANS[labels] + 1.5 * rng.normal(size=(32, FEATURES))
        hidden = np.maximum(x @ w1 + b1, 0)
        odds = np.exp(hidden @ w2 + b2)
        error = (odds / odds.sum(1, keepdims=True) - np.eye(CLASSES)[labels]) * 0.05 / 32
        back = error @ w2.T * (hidden > 0)
        w1 -= x.T @ back
        b1 -= back.sum(0)
        w2 -= hidden.T @ error
        b2 -= error.sum(0)
    return dict(zip(model, (w1, b1, w2, b2)))


@functools.cache
def federation(steps, skew, warm_up=10, seed=1):
    """The base and the sites' models. `steps` has a number for each site."""
    rng = np.random.default_rng(seed)
    shapes = {"w1": (FEATURES, HIDDEN), "b1": HIDDEN, "w2": (HIDDEN, CLASSES), "b2": CLASSES}
    start = {name: np.float32(0.2 * rng.normal(size=shape)) for name, shape in shapes.items()}
    base = train(start, None, warm_up, rng)
    return base, tuple(train(base, rng.dirichlet([skew] * CLASSES), n, rng) for n in steps)


def scaled(base, site, factor):
    return {name: base[name] + np.float32(factor) * (site[name] - base[name]) for name in base}


def command(base, sites):
    write_safetensors("base.safetensors", base)
    paths = [write_safetensors(f"{i}.safetensors", site) for i, site in enumerate(sites)]
    return "model", "aggregate", *paths


def report(base, sites, *options):
    return fx_json(*command(base, sites), "--dry-run", "--json", *KEEP, *options)["sites"]


def marks(base, sites, *options):
    rows = report(base, sites, *options)
    assert all(row["outlier"] == bool(row["marks"]) for row in rows)
    return {i: row["marks"] for i, row in enumerate(rows) if row["marks"]}


def flat(model):
    return joined(model).astype(np.float64)


def mostly_the_first(count):
    return "-w", ",".join([str(10 * count)] + ["1"] * (count - 1))


def test_norms_and_cosines_match_numpy():
    base, sites = federation((20,) * 5, UNLIKE)
    updates = np.array([flat(site) - flat(base) for site in sites])
    norms = np.linalg.norm(updates, axis=1)
    directions = updates / norms[:, None]
    clip = np.sort(norms)[2:4].mean()
    rows = report(base, sites, *BASE, "-w", "1,2,3,4,5", "--clip", clip)
    for i, row in enumerate(rows):
        others = directions.sum(0) - directions[i]
        assert (row["path"], row["weight"]) == (f"{i}.safetensors", i + 1)
        assert row["norm"] == pytest.approx(norms[i])
        assert row["cosine"] == pytest.approx(directions[i] @ others / np.linalg.norm(others), 1e-4)
        assert row["clipped"] == (norms[i] > clip)

    rows = fx_json(*command(base, sites), "-o", "out.safetensors", "--json")["sites"]
    result = flat(read_safetensors("out.safetensors"))
    wanted = [np.linalg.norm(flat(site) - result) for site in sites]
    assert [row["norm"] for row in rows] == pytest.approx(wanted, 1e-5)


@pytest.mark.parametrize("warm_up", [0, 500])
@pytest.mark.parametrize("skew", [ALIKE, UNLIKE, DISJOINT])
@pytest.mark.parametrize("steps", [(2, 200), (20, 20, 20), (4, 4, 200), (2, 5, 20, 80, 200)])
def test_honest_sites_are_not_marked(steps, skew, warm_up):
    base, sites = federation(steps, skew, warm_up)
    assert marks(base, sites, *BASE) == marks(base, sites) == {}


@pytest.mark.parametrize("count", [2, 3, 5, 1000])
def test_a_huge_and_heavy_site_is_the_only_one_marked(count):
    base, sites = federation((10,) * count, UNLIKE)
    sites = [scaled(base, sites[0], 1000), *sites[1:]]
    assert marks(base, sites, *BASE, *mostly_the_first(count)) == {0: ["too-large"]}


def test_without_a_base_only_copies_are_marked_even_if_one_site_swamps_the_rest():
    base, sites = federation((10,) * 5, UNLIKE)
    assert marks(base, [*sites[:4], scaled(base, sites[4], 1e30), sites[2]]) == {5: ["copy"]}


@pytest.mark.parametrize("count", [2, 3, 5, 1000])
def test_a_flipped_and_heavy_site_is_the_only_one_marked(count):
    base, sites = federation((10,) * count, ALIKE)
    sites = [scaled(base, sites[0], -1), *sites[1:]]
    wanted = {0: ["contrary"]} if count > 2 else {}
    assert marks(base, sites, *BASE, *mostly_the_first(count)) == wanted
    assert marks(base, sites, *mostly_the_first(count)) == {}


def test_a_bad_site_leaves_the_cosines_of_the_rest_alone():
    base, sites = federation((10,) * 5, ALIKE)
    alone = [row["cosine"] for row in report(base, sites[1:], *BASE)]
    bad, *rest = report(base, [scaled(base, sites[0], -1000), *sites[1:]], *BASE)
    assert bad["marks"] == ["too-large", "contrary"]
    assert [row["cosine"] for row in rest] == pytest.approx(alone)


def test_the_tensor_at_fault_is_named():
    base, sites = federation((10,) * 5, UNLIKE)
    sites = [{**sites[0], "b1": sites[0]["b1"] + 3311}, *sites[1:]]
    row = report(base, sites, *BASE, *mostly_the_first(5))[0]
    assert (row["marks"], row["tensor"]) == (["too-large"], "b1")


def test_unchanged_sites_and_copies_are_judged_by_their_weights():
    base, (a, b, _) = federation((10,) * 3, UNLIKE)

    def counted(model, steps):
        return {**model, "steps": np.int64([steps]), "bn.running_var": np.float32([steps + 0.5])}

    sites = [counted(model, 1000**i) for i, model in enumerate([a, base, b, a, base])]
    base = counted(base, 0)
    assert marks(base, sites, *BASE) == {1: ["unchanged"], 3: ["copy"], 4: ["unchanged"]}
    said = fx(*command(base, sites), *BASE, "--dry-run").stderr
    assert "'3.safetensors' is a copy of '0.safetensors'" in said
    assert "'1.safetensors' is unchanged from the base" in said


def test_a_change_that_the_sample_misses_is_no_copy():
    base = {"w": np.full(3 << 20, 0.5, np.float32)}
    sites = [base, {"w": np.append(base["w"][1:], np.float32(0.75))}]
    assert marks(base, sites) == {}


def test_a_kept_site_is_a_warning_and_under_strict_an_error():
    base, sites = federation((10,) * 3, UNLIKE)
    fx(*command(base, sites), "-o", "good.npz", "--strict")
    run = *command(base, [*sites[:2], scaled(base, sites[2], 1000)]), *BASE, *KEEP, "-o", "out.npz"
    refused(*run, "--strict", saying="'2.safetensors' is far too large")
    assert "too-large" in refused(*run, "--strict", "--dry-run", saying="far too large").stdout
    result = fx(*run)
    assert "warning: '2.safetensors' is far too large" in result.stderr
    assert result.stdout.splitlines()[-1].endswith("too-large") and Path("out.npz").exists()
    assert fx("--quiet", *run, "--force").stdout == ""


@pytest.mark.parametrize("options", [BASE, ()])
def test_a_dry_run_writes_nothing_and_refuses_what_a_real_one_would(options):
    base, sites = federation((10,) * 3, UNLIKE)
    run = *command(base, sites), *options
    before = files_here()
    assert "2.safetensors" in fx(*run, "--dry-run", "-o", "out.npz").stdout
    assert files_here() == before
    refused(*run, saying="--output OUT is required", status=2)
    write_safetensors("1.safetensors", scaled(base, sites[1], np.nan))
    refused(*run, "--dry-run", saying=["1.safetensors", "NaN"])


def test_the_table_of_many_sites_is_short_and_starts_with_the_worst():
    base, sites = federation((10,) * 5, UNLIKE)
    sites = [*sites * 8, scaled(base, sites[0], 1000)]
    result = fx(*command(base, sites), *BASE, *KEEP, "--dry-run")
    _, _, _, *rows, rest = result.stdout.splitlines()
    assert len(rows) == 20 and rows[0].startswith("40.safetensors")
    assert rest.startswith("And 21 more") and "16 marked" in rest
    assert "31 more of the sites are marked" in result.stderr.splitlines()[5]


def test_a_long_path_leaves_room_for_what_is_wrong():
    folder = Path("a" * 250, "b" * 250)
    folder.mkdir(parents=True)
    for path in ("first.npz", folder / "second.npz"):
        np.savez(path, w=np.float32([0.5, 1.5]))
    result = fx("model", "aggregate", "first.npz", folder / "second.npz", "-o", "mean.npz")
    assert "second.npz' is a copy of 'first.npz'" in result.stderr
