"""`aggregate --optimizer`: the formulas, what is never stepped, and whose a state is."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from support import CHUNK, assert_identical, fingerprint_of, flipped, fx, fx_json, load, refused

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
    for path, value in zip(["0.npz", *SITES], [1, 0.25, 0.25, 0.25], strict=True):
        np.savez(path, spread=np.full(4, value), **{"norm.weight": np.full(4, value)})
    fx(*command("0.npz", "1.npz", "--server-lr", "2", optimizer="sgd"))
    assert {name: x[0] for name, x in np.load("1.npz").items()} == {
        "spread": 0.25,
        "norm.weight": -0.5,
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

    train("2.npz", 2)
    fx(*command("2.npz", "2.npz"))
    refused(*command("2.npz", "2.npz"), saying="has taken the step for these sites already")


@pytest.mark.usefixtures("first_round")
def test_a_state_of_another_round_is_refused():
    shutil.copy("state", "stale")
    fx(*command("1.npz", "2.npz"))
    refused(*command("0.npz", "out.npz"), saying="another model or round")
    shutil.copy("stale", "state")
    needs = "step 1, which started from the model " + fingerprint_of("0.npz")[:16]
    refused(*command("2.npz", "out.npz"), saying=needs)


@pytest.mark.usefixtures("first_round")
def test_a_foreign_state_is_refused():
    refused(*command("1.npz", "2.npz", optimizer="yogi"), saying="state of adam, not of yogi")
    refused(*command("1.npz", "2.npz", "--exclude", "*.bias"), saying="which has more tensors")
    start("other.npz", seed=1)
    refused(*command("other.npz", "2.npz"), saying="another model or round")
    start("other.npz", size=10)
    train("other.npz", 0)
    refused(*command("other.npz", "2.npz"), saying="no tensor 'fc.weight' [2, 5]")
    shutil.copy("0.npz", "state")
    refused(*command("other.npz", "2.npz"), saying="not an optimizer's state")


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
        "--pipeline kc",
    ],
)
def test_a_cast_or_lossy_output_is_the_next_base(options):
    start(dtype="f8")
    base = "0.npz"
    for number in range(1, 4):
        train(base, number, "--dtype", "float32")
        words = command(base, base := f"{number}.pbuf", *options.split(), "--round", str(number))
        assert f"step {number}," in fx(*words).stdout
        if number == 1:
            shutil.copy("state", "stale")
    shutil.copy("stale", "state")
    refused(*command(base, "out.npz"), saying="another model or round")


def send_down(target, *residual):
    """The next base is what the difference from the last one decodes to."""
    common, spec = ("--base", "0.npz", "--force"), f"quantize:{target}"
    fx("model", "pack", "-i", "new.npz", "-o", "d.pbuf", "--pipeline", spec, *common, *residual)
    fx("model", "save", "-i", "d.pbuf", "-o", "next.npz", *common)
    os.replace("next.npz", "0.npz")


@pytest.mark.parametrize("residual", [(), ("--residual", "lost")])
@pytest.mark.parametrize("target", ["bits=0.25", "bits=1", "bits=2", "max_error=0.004"])
def test_a_lossy_difference_gives_the_next_base_and_no_later_one(target, residual):
    start(size=40_000)
    for number in range(1, 6):
        train("0.npz", number)
        if number > 2:
            shutil.copy(f"state {number - 2}", "state")
            refused(*command("0.npz", "new.npz", "--strict"), saying="another model or round")
            shutil.copy(f"state {number - 1}", "state")
        assert f"step {number}," in fx(*command("0.npz", "new.npz", "--strict")).stdout
        shutil.copy("state", f"state {number}")
        send_down(target, *residual)


def test_a_state_that_may_be_a_round_old_gets_a_warning():
    start(size=40_000)
    for number in range(1, 5):
        train("0.npz", number)
        assert "may be a round old" not in fx(*command("0.npz", "new.npz")).stderr
        shutil.copy("state", f"state {number}")
        send_down("bits=0.25")
    shutil.copy("state 3", "state")
    assert "'state' may be a round old" in fx(*command("0.npz", "new.npz")).stderr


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
    refused(*command("0.npz", "1.npz", "--server-lr", "1e9"), saying="beyond what float16 can hold")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--optimizer adam", "needs the model that the round started from"),
        ("--state state", "--state is for an optimizer"),
        ("--server-lr 1", "--server-lr is for an optimizer"),
        ("--optimizer adam --momentum 0.9", "adam has no --momentum"),
        ("--optimizer sgd --tau 1", "sgd has no --tau"),
        ("--optimizer adagrad --beta2 0.9", "adagrad has no --beta2"),
        ("--optimizer yogi --beta1 1", "at least 0 and under 1"),
        ("--optimizer yogi --tau 0", "more than 0"),
    ],
)
def test_a_setting_that_does_not_apply_is_refused(options, words):
    assert words in fx("model", "aggregate", "a", "-o", "b.npz", *options.split(), status=2).stderr


@pytest.mark.parametrize("options", ["sgd", "sgd --momentum 0.5", "adagrad"])
def test_moments_without_a_state_get_a_warning(options):
    start()
    train("0.npz", 0)
    rest = ("--base", "0.npz", "-o", "1.npz", "--optimizer", *options.split())
    assert ("--state" in fx("model", "aggregate", *SITES, *rest).stderr) == (options != "sgd")
