"""`aggregate --optimizer`: the formulas, what is never stepped, and whose a state is."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from support import (
    CHUNK,
    assert_identical,
    files_here,
    flipped,
    fx,
    fx_json,
    gaussian,
    load,
    refused,
)

SITES = ["a.npz", "b.npz", "c.npz"]
OPTIMIZERS = {
    "sgd": {"server-lr": 0.7, "momentum": 0.8},
    "adam": {},
    "yogi": {"server-lr": 0.03, "beta1": 0.5, "beta2": 0.9, "tau": 0.01},
    "adagrad": {},
}


def command(base, output, *options, optimizer="adam"):
    chosen = ("--optimizer", optimizer, "--state", "state", "--force")
    return ("model", "aggregate", *SITES, "--base", base, "-o", output, *chosen, *options)


def start(path="0.npz", seed=0, size=6000, dtype="f4"):
    random = np.random.default_rng(seed)
    shapes = {"fc.weight": (2, size // 2), "fc.bias": (7,), "empty": (0, 3)}
    np.savez(path, **{name: random.normal(size=s).astype(dtype) for name, s in shapes.items()})


def train(base, seed, *options):
    """Every site moves part of the way to a goal of its own."""
    model = load(base, *options)
    for site, path in enumerate(SITES):
        goal, noise = np.random.default_rng(100 + site), np.random.default_rng([site, seed])
        moved = {
            name: (x + 0.02 * (goal.normal(size=x.shape) + noise.normal(size=x.shape) - x))
            for name, x in model.items()
        }
        np.savez(path, **{name: moved[name].astype(x.dtype.str) for name, x in model.items()})


def step_in_numpy(optimizer, d, m, v):
    s = {"server-lr": 0.01, "beta1": 0.9 * (optimizer != "adagrad"), "beta2": 0.99, "tau": 1e-3}
    s |= OPTIMIZERS[optimizer]
    if optimizer == "sgd":
        m = s["momentum"] * m + d
        return s["server-lr"] * m, m, v
    m = s["beta1"] * m + (1 - s["beta1"]) * d
    v = {
        "adam": s["beta2"] * v + (1 - s["beta2"]) * d**2,
        "yogi": v - (1 - s["beta2"]) * d**2 * np.sign(v - d**2),
        "adagrad": v + d**2,
    }[optimizer]
    return s["server-lr"] * m / (np.sqrt(v) + s["tau"]), m, v


@pytest.mark.parametrize(
    "method", ["weighted-average", "median", "geometric-median", "trimmed-mean --trim 0.34"]
)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_three_rounds_match_numpy(optimizer, method):
    start(size=CHUNK + 10 if method == "weighted-average" else 600)
    how = ("-w", "1,2,4", "--method", *method.split())
    settings = [f"--{name}={value}" for name, value in OPTIMIZERS[optimizer].items()]
    moments = {}
    for number in range(3):
        base, output = f"{number}.npz", f"{number + 1}.npz"
        train(base, number)
        fx("model", "aggregate", *SITES, *how, "--dtype", "float64", "-o", "mean.npz", "--force")
        fx(*command(base, output, *how, *settings, optimizer=optimizer))
        average, got, kept = np.load("mean.npz"), np.load(output), load("state")
        for name, old in np.load(base).items():
            move, m, v = step_in_numpy(optimizer, average[name] - old, *moments.get(name, (0, 0)))
            moments[name] = [np.float32(m).astype("f8"), np.float32(v).astype("f8")]
            assert got[name].dtype == "f4"
            np.testing.assert_allclose(got[name], old + move, rtol=2e-7, atol=1e-9)
            np.testing.assert_allclose(kept[f"after/m/{name}"], m, rtol=1e-6, atol=1e-9)
    assert os.stat("state").st_mode & 0o777 == 0o600


def test_the_step_sees_an_average_that_the_dtype_cannot_hold():
    for path, value in zip(["0.npz", *SITES], [1.5, 1.5, 1.5, 1.5 + 2**-7], strict=True):
        np.savez("wide.npz", w=np.full((2, 2), value, "f4"))
        narrow = ("--dtype", "bfloat16", "--format", "safetensors")
        fx("model", "save", "-i", "wide.npz", "-o", path, *narrow, "--force")
    fx(*command("0.npz", "1.safetensors", "--server-lr", "12", optimizer="sgd"))
    assert (load("1.safetensors", "--dtype", "float32")["w"] == 1.5 + 2**-5).all()


TORCH = "conv.weight conv.bias bn.weight bn.bias bn.running_mean bn.running_var"
LAYOUTS = {
    "named": [*TORCH.split(), "bn.num_batches_tracked", "mask"],
    "numbered": [f"arr_{number}" for number in range(8)],
    "no counter": [*(f"arr_{number}" for number in range(6)), None, "arr_6"],
    "layers": ["c/vars/0", "c/vars/1", *(f"n/vars/{i}" for i in range(4)), None, "m/vars/0"],
}


@pytest.mark.parametrize("counter", ["i8", "f4"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_weights_are_stepped(layout, counter):
    names, random = LAYOUTS[layout], np.random.default_rng(1)
    for number, path in enumerate(["0.npz", *SITES]):
        floats = [random.normal(size=shape) for shape in [(8, 3), 8, 8, 8, 8]]
        floats.append(random.uniform(0.001, 0.01, 8) if number else np.ones(8))
        mask = np.triu(np.full((4, 4), -np.inf, "f4"), 1)
        values = [*(x.astype("f4") for x in floats), np.array(number**2, counter), mask]
        np.savez(path, **{name: x for name, x in zip(names, values, strict=True) if name})
    fx("model", "aggregate", *SITES, "-o", "mean.npz")
    fx(*command("0.npz", "1.npz", "--server-lr", "3", optimizer="sgd"))
    average, got = np.load("mean.npz"), np.load("1.npz")
    assert [name for name in got if (got[name] != average[name]).any()] == names[:4]


def test_a_variance_of_an_unknown_name_stays_positive():
    for path, value in zip(["0.npz", *SITES], [1.0, 0.25, 0.25, 0.25], strict=True):
        np.savez(path, spread=np.full(4, value), matrix=np.full((2, 2), value))
    fx(*command("0.npz", "1.npz", "--server-lr", "2", optimizer="sgd"))
    assert {name: x.flat[0] for name, x in np.load("1.npz").items()} == {
        "spread": 0.25,
        "matrix": -0.5,
    }


@pytest.fixture
def first_round():
    start()
    train("0.npz", 0)
    fx(*command("0.npz", "1.npz"))
    train("1.npz", 1)


@pytest.mark.usefixtures("first_round")
def test_a_repeated_command_does_not_step_twice():
    fx(*command("1.npz", "2.npz"))
    model, state = load("2.npz"), load("state")
    assert "step 2 again" in fx(*command("1.npz", "2.npz")).stdout
    assert_identical(load("2.npz"), model)
    assert_identical(load("state"), state)


@pytest.mark.parametrize("shards", [(), ("--max-shard-size", "1KB")])
@pytest.mark.parametrize("name", ["model/model.safetensors", "model"])
def test_a_round_in_place_can_be_run_again(name, shards):
    start()
    os.mkdir("model")
    Path("model/config.json").write_text("{}")
    fx("model", "save", "-i", "0.npz", "-o", "model/model.safetensors", *shards)
    base = name if name == "model" or not shards else f"{name}.index.json"
    words = command(base, name, *(("--into", "model") if name == "model" else shards))
    for number in (1, 2):
        train(base, number)
        assert f"step {number}," in fx(*words).stdout
        once = files_here()
        assert f"step {number} again" in fx(*words).stdout
        assert files_here() == once


def test_a_repeat_in_place_never_ignores_a_base_that_was_put_right():
    start()
    train("0.npz", 1)
    right = Path("0.npz").read_bytes()
    np.savez("0.npz", **{name: 2 * values for name, values in np.load("0.npz").items()})
    fx(*command("0.npz", "0.npz"))
    Path("0.npz").write_bytes(right)
    before = files_here()
    refused(*command("0.npz", "0.npz"), saying="neither the model that it started from")
    assert files_here() == before


def test_nesterov_looks_ahead_along_the_momentum():
    start()
    m = 0
    for number in range(3):
        base = load(f"{number}.npz")["fc.weight"].astype("f8")
        train(f"{number}.npz", number)
        d = np.mean([load(path)["fc.weight"].astype("f8") for path in SITES], axis=0) - base
        m = 0.9 * m + d
        diloco = ("--server-lr", 0.7, "--momentum", 0.9, "--nesterov")
        fx(*command(f"{number}.npz", f"{number + 1}.npz", *diloco, optimizer="sgd"))
        want = base + 0.7 * (d + 0.9 * m)
        np.testing.assert_allclose(load(f"{number + 1}.npz")["fc.weight"], want, atol=1e-6)


def test_a_frozen_backbone_keeps_its_momentum():
    model, moves = {"backbone": gaussian(4 * CHUNK), "head": gaussian(2, 8)}, []
    for _ in range(3):
        np.savez("0.npz", **model)
        for path in SITES:
            np.savez(path, **{**model, "head": model["head"] + np.float32(0.01)})
        fx(*command("0.npz", "1.npz", "--momentum", 0.9, optimizer="sgd"))
        moves.append(np.mean(np.load("1.npz")["head"] - model["head"]))
        model = dict(np.load("1.npz"))
    assert moves == pytest.approx([0.01, 0.019, 0.0271], abs=1e-6)


def test_a_base_that_did_not_move_is_no_repeat():
    start(dtype="f2")
    for number in (1, 2, 3):
        train("0.npz", number)
        options = "--server-lr", 1e-12, "--dtype", "float16"
        assert f"step {number}," in fx(*command("0.npz", "1.npz", *options)).stdout
        assert_identical(load("1.npz"), load("0.npz"))


@pytest.mark.usefixtures("first_round")
def test_a_stated_round_may_be_trained_again_but_not_go_backwards():
    fx(*command("1.npz", "2.safetensors", "--round", 2))
    train("1.npz", 7)
    assert "step 2 again" in fx(*command("1.npz", "2.safetensors", "--round", 2)).stdout
    refused(*command("0.npz", "1.safetensors", "--round", 1), saying="cannot follow round 2")


@pytest.mark.usefixtures("first_round")
def test_a_foreign_state_is_refused():
    refused(*command("1.npz", "2.npz", optimizer="yogi"), saying="state of adam, not of yogi")
    refused(*command("1.npz", "2.npz", "--exclude", "*.bias"), saying="further tensor 'fc.bias'")
    start("other.npz", size=10)
    train("other.npz", 0)
    refused(*command("other.npz", "2.npz"), saying="no tensor 'fc.weight' [2, 5]")
    shutil.copy("0.npz", "state")
    refused(*command("other.npz", "2.npz"), saying="not a state")


@pytest.mark.usefixtures("first_round")
def test_a_damaged_state_is_refused():
    good = Path("state").read_bytes()
    for place in [*range(0, len(good), len(good) // 12), len(good) - 1]:
        for bad in (good[:place], flipped(good, place)):
            Path("state").write_bytes(bad)
            refused(*command("1.npz", "2.npz"), saying="'state'")


@pytest.mark.parametrize(
    "options",
    [
        "--pipeline none",
        "--pipeline zstd --dtype bfloat16",
        "--pipeline quantize:bits=3",
    ],
)
def test_a_cast_or_lossy_output_is_the_next_base(options):
    start(dtype="f8")
    base = "0.npz"
    fx("history", "add", base)
    for number in range(1, 4):
        train(base, number, "--dtype", "float32")
        words = command(base, base := f"{number}.pbuf", *options.split(), "--round", str(number))
        assert f"step {number}," in fx(*words).stdout
        fx("history", "add", base)


def send_down(target, *residual):
    """The next base is what the difference from the last one decodes to."""
    common, spec = ("--base", "0.npz", "--force"), f"quantize:{target}"
    fx("model", "pack", "-i", "new.npz", "-o", "d.pbuf", "--pipeline", spec, *common, *residual)
    fx("model", "save", "-i", "d.pbuf", "-o", "next.npz", *common)
    os.replace("next.npz", "0.npz")


@pytest.mark.parametrize("residual", [(), ("--residual", "lost")])
@pytest.mark.parametrize("target", ["bits=0.25", "bits=1", "bits=2", "max_error=0.004"])
def test_a_lossy_difference_gives_the_next_base(target, residual):
    start(size=40_000)
    for number in range(1, 4):
        train("0.npz", number)
        result = fx(*command("0.npz", "new.npz", "--strict"))
        assert f"step {number}," in result.stdout and not result.stderr
        send_down(target, *residual)


def test_the_state_is_encrypted_where_the_output_is():
    start()
    fx("key", "generate", "-o", "key")
    key = ("--key-file", "key")
    for base, output in [("0.npz", "1.pbuf"), ("1.pbuf", "2.pbuf")]:
        train(base, 0, *key)
        fx(*command(base, output, "--pipeline", "encrypted", *key))
        assert fx_json("model", "inspect", "state", "--json")["pipeline"]["encrypted"]


def test_a_step_that_overflows_is_refused():
    start(dtype="f2")
    train("0.npz", 0)
    options = "--server-lr", "1e9", "--dtype", "float16"
    refused(*command("0.npz", "1.npz", *options), saying="beyond what float16 can hold")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--optimizer adam", "needs the model that the round started from"),
        ("--state state", "--state is for an optimizer"),
        ("--server-lr 1", "--server-lr is for the optimizer sgd or adam"),
        ("--optimizer adam --momentum 0.9", "--momentum is for the optimizer sgd"),
        ("--optimizer sgd --tau 1", "--tau is for the optimizer adam or yogi or adagrad"),
        ("--optimizer adagrad --beta2 0.9", "--beta2 is for the optimizer adam or yogi\n"),
        ("--optimizer yogi --beta1 1", "at least 0 and under 1"),
        ("--optimizer yogi --tau 0", "above 0"),
    ],
)
def test_a_setting_that_does_not_apply_is_refused(options, words):
    start()
    refused("model", "aggregate", "0.npz", "-o", "b.npz", *options.split(), saying=words, status=2)


@pytest.mark.parametrize("options", ["sgd", "sgd --momentum 0.5", "adagrad"])
def test_moments_without_a_state_are_refused(options):
    start()
    train("0.npz", 0)
    rest = ("--base", "0.npz", "-o", "1.npz", "--optimizer", *options.split())
    result = fx("model", "aggregate", *SITES, *rest, status=0 if options == "sgd" else 2)
    assert ("--state" in result.stderr) == (options != "sgd")
