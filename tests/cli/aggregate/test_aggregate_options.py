"""`fx model aggregate`: clipping, the editing options, its caveats and its memory."""

import subprocess
import sys

import numpy as np
import pytest

from support import (
    CHUNK,
    FX,
    IS_SANITIZED,
    assert_identical,
    fx,
    gaussian,
    load,
    pack,
    read_safetensors,
    refused,
    small_model,
    write_safetensors,
)
from support.aggregation import METHODS, WEIGHTS, aggregate, trained_model, write_sites

MASK = np.triu(np.full((8, 8), -np.inf, "f4"), 1)
BASE = {
    "w": gaussian(CHUNK + 3),
    "b": gaussian(5),
    "bn.running_var": 1 + gaussian(7),
    "bn.num_batches_tracked": np.array(0),
    "mask": MASK,
    "bool": MASK == 0,
}
LEARNED = ["w", "b"]
CLIP = 2


def trained(site):
    """The weights' updates have norms of about 0.9, 1.8, 2.7 and so on."""
    model = {**BASE, "bn.num_batches_tracked": np.array(1000 * site)}
    for name, scale in (("w", 0.05), ("b", 1), ("bn.running_var", 100)):
        model[name] = BASE[name] + np.float32(scale * site) * gaussian(len(BASE[name]), seed=site)
    return model


def clipped(model):
    updates = {name: model[name] - BASE[name].astype("f8") for name in [*LEARNED, "bn.running_var"]}
    scale = min(1, CLIP / np.sqrt(sum(np.sum(updates[name] ** 2) for name in LEARNED)))
    return {**model, **{name: BASE[name] + scale * update for name, update in updates.items()}}


def as_deflated(model, path):
    np.savez_compressed(f"{path}.npz", **model)
    return f"{path}.npz"


def as_difference(model, path, base):
    return pack(model, "zstd", "--base", base, to=f"{path}.pbuf")


@pytest.mark.parametrize("inputs", ["plain", "differences", "deflated"])
@pytest.mark.parametrize("method", METHODS)
def test_clipping_matches_numpy(method, inputs):
    sites, weights = [trained(site) for site in range(1, 7)], WEIGHTS[:6]
    paths, base = write_sites(sites), write_safetensors("base.safetensors", BASE)
    if inputs == "deflated":
        base, paths[3] = as_deflated(BASE, "base"), as_deflated(sites[3], "site")
    if inputs != "plain":
        paths[:3] = [as_difference(sites[i], f"step-{i}", base) for i in range(3)]
    options = "--method", method, "-w", ",".join(map(str, weights)), "--clip", CLIP, "--base", base
    got, sites = aggregate(paths, *options), [clipped(site) for site in sites]
    for name in (*LEARNED, "bn.running_var"):
        want = METHODS[method](np.array([site[name] for site in sites]), weights)
        np.testing.assert_allclose(got.pop(name), want, rtol=2e-6, atol=2e-8)
    counts = np.array([[site["bn.num_batches_tracked"]] for site in sites], "f8")
    assert got.pop("bn.num_batches_tracked") == np.rint(METHODS[method](counts, weights))
    assert_identical(got, {"mask": MASK, "bool": MASK == 0})


@pytest.mark.parametrize("method", METHODS)
def test_clipping_takes_a_site_that_is_read_in_order(method):
    base = write_safetensors("base.safetensors", {name: BASE[name] for name in LEARNED})
    sites = [{name: trained(site)[name] for name in LEARNED} for site in (1, 4, 5, 6, 7)]
    packed = pack(sites[0], "kc")
    paths = write_sites([load(packed), *sites[1:]])
    options = "--method", method, "--clip", CLIP, "--base", base
    assert_identical(aggregate([packed, *paths[1:]], *options), aggregate(paths, *options))


@pytest.mark.parametrize("size", [1e3, 1e30])
def test_clipping_bounds_what_one_site_can_do(size):
    base = write_safetensors("base.safetensors", {"w": BASE["w"]})
    paths = write_sites([{"w": BASE["w"]}, {"w": BASE["w"] * np.float32(size)}])
    moved = aggregate(paths, "--base", base, "--clip", CLIP)["w"] - BASE["w"].astype("f8")
    assert np.linalg.norm(moved) == pytest.approx(CLIP / 2, rel=1e-5)


def test_clipping_needs_a_norm_and_a_sound_base():
    command = "model", "aggregate", *write_sites([small_model()] * 2), "-o", "x.npz", "--clip"
    refused(*command, 1, saying="--base", status=2)
    refused(*command, 0, "--base", "site-0.safetensors", saying="above 0", status=2)
    for bias, saying in [(gaussian(41), "none like it"), (np.full(40, np.nan, "f4"), "NaN")]:
        base = write_safetensors("base.safetensors", {**small_model(), "fc.bias": bias})
        refused(*command, 1, "--base", base, saying=["base.safetensors", "fc.bias", saying])


def test_editing_comes_before_any_check():
    models = [trained_model(seed) for seed in range(3)]
    base = write_safetensors("base.safetensors", models.pop())
    options = "--base", base, "--clip", 1
    want = aggregate(write_sites(models), *options)
    models[1] = {f"module.{name}": array for name, array in models[1].items()}
    models[1]["module.loss"] = np.float32([np.nan])
    edits = "--strip-prefix", "module.", "--add-prefix", "net.", "--exclude", "loss"
    command = "model", "aggregate", *write_sites(models), *options, *edits
    refused(*command, "--exclude", "typo", "-o", "x.safetensors", saying="the glob 'typo' matches")
    assert "name starts with" not in fx(*command, "-o", "x.safetensors").stderr
    assert_identical(read_safetensors("x.safetensors"), {f"net.{k}": v for k, v in want.items()})


def test_an_unreadable_part_can_be_excluded():
    for name in "ab":
        np.savez(name, w=gaussian(9), notes=np.array(["text"]))
    refused("model", "aggregate", "a.npz", "b.npz", "-o", "x.npz", saying="notes")
    assert_identical(aggregate(["a.npz", "b.npz"], "--include", "w"), {"w": gaussian(9)})


def peak_mib(*command):
    """By way of a small process, since a child's peak starts at its parent's."""
    script = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)"
    )
    return int(subprocess.check_output([sys.executable, "-c", script, *map(str, command)]))


@pytest.mark.parametrize(("method", "threads"), [("weighted-average", 256), ("median", 2)])
def test_a_thousand_sites_fit_in_256_mib(method, threads):
    sites = [{"small": gaussian(30_000, seed=i), "w": gaussian(CHUNK, seed=i)} for i in range(5)]
    # A sanitizer's own memory hides fx's, so there it is enough that the sites do not fit whole.
    paths = write_sites(sites) * (80 if IS_SANITIZED else 200)
    command = FX, "model", "aggregate", *paths, "-o", "out.safetensors", "--method", method
    peak = peak_mib(*command, "--threads", threads)
    for name, got in read_safetensors("out.safetensors").items():
        want = METHODS[method](np.array([site[name] for site in sites], "f8"), None)
        np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-12)
    assert peak < 256 or IS_SANITIZED
