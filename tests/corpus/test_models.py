"""Real models, from the folder that CORPUS names. X.expected.* holds the right values for X.*."""

from pathlib import Path

import numpy as np
import pytest

from support import assert_identical, fx, load, read_safetensors, refused
from support.corpus import MODELS
from support.openfl import assert_close_enough, expected


@pytest.mark.parametrize("name", ["kc", "none"])
def test_the_fashion_workspaces(name):
    workspace = MODELS / "fashion" / name
    got = load("best", "-p", workspace / "plan/plan.yaml", "--strict")
    assert_identical(got, expected(workspace / "save/best.pbuf"))


@pytest.mark.parametrize(
    "name",
    [
        "fashion/none/save/best",
        "fashion/none/save/init",
        "edge/none",
        "edge/none-special",
        "native/keras3",
    ],
)
def test_none_gives_the_same_bytes_back(name):
    source = MODELS / f"{name}.pbuf"
    fx("model", "pack", "-i", source, "-o", "out.pbuf", "--pipeline", "none")
    assert Path("out.pbuf").read_bytes() == source.read_bytes()


@pytest.mark.parametrize(
    "path",
    [path for path in sorted(MODELS.rglob("*.pbuf")) if "unsupported" not in path.name],
    ids=lambda path: str(path.relative_to(MODELS)),
)
def test_every_proto(path):
    got = load(path)
    assert got
    if path.with_suffix(".expected.safetensors").exists():
        assert_close_enough(got, expected(path), path.name)


@pytest.mark.parametrize(
    ("name", "words"), [("pickle-payload", "pickle"), ("pre-1.0-schema", "pre-1.0")]
)
def test_unsupported_protos(name, words):
    result = refused("model", "save", "-i", MODELS / f"public/unsupported-{name}.pbuf", saying=[])
    assert words in result.stderr.split(".pbuf")[1]


def test_a_plan_that_was_edited_after_training():
    save = (
        "model",
        "save",
        "-i",
        "best",
        "-o",
        "x.pt",
        "-p",
        MODELS / "public/keras-kc-plan-says-none",
    )
    refused(*save, "--strict", saying=["'none'", "'kc'"])
    assert "warning" in fx(*save).stderr


@pytest.mark.parametrize(
    ("name", "spec"),
    [("stc", "stc"), ("skc", "skc"), ("eden-4", "eden:n_bits=4"), ("eden-8", "eden")],
)
def test_forward_passes_match_openfls_error_and_size(name, spec):
    source, theirs = (
        MODELS / "fashion/none/save/best.pbuf",
        MODELS / f"fashion/repacked/{name}.pbuf",
    )
    # The sparse pipelines would make some variances zero, which fx refuses.
    sound = ("--exclude", "*.running_var")
    fx("model", "pack", "-i", source, "-o", "ours.pbuf", "--pipeline", spec, *sound)
    kept = {n: a for n, a in expected(source).items() if not n.endswith(".running_var")}

    def error(decoded):
        return np.sqrt(sum(np.sum((a - decoded[n]) ** 2.0) for n, a in kept.items()))

    assert error(load("ours.pbuf")) <= 1.01 * error(expected(theirs))
    assert Path("ours.pbuf").stat().st_size <= 1.2 * theirs.stat().st_size


NATIVE = [path for kind in ("pt", "npz", "h5") for path in sorted(MODELS.glob(f"native/*.{kind}"))]


@pytest.mark.parametrize("path", NATIVE, ids=lambda path: path.name)
def test_native_formats(path):
    like = path.with_name("state-dict.pt") if "whole-module" in path.name else path
    assert_identical(load(path), expected(like))


def test_xgboost():
    fx("model", "save", "-i", MODELS / "native/xgboost.pbuf", "-o", "trees.json")
    assert Path("trees.json").read_bytes() == (MODELS / "native/xgboost.expected.json").read_bytes()


@pytest.mark.parametrize("method", ["weighted-average", "median", "geometric-median"])
def test_aggregates_match_openfl(method):
    sites = sorted(MODELS.glob("sites/site-*.pbuf"))
    fx("model", "aggregate", *sites, "-w", "120,80,300,45,10", "--method", method, "-o", "out.pbuf")
    got, want = load("out.pbuf"), read_safetensors(MODELS / f"sites/{method}.expected.safetensors")
    assert sorted(got) == sorted(want)
    for name, array in want.items():
        np.testing.assert_allclose(got[name], array, rtol=0, atol=1e-5)
