"""Each pack takes a share of the residual away, which bounds it, and no tensor is left out."""

import numpy as np
import pytest

from support import as_base, dtype_named, load, pack

ROUNDS = 10
SPECS = ["bits=0.05", "bits=0.25", "bits=1,trellis=false", "bits=2.5,unbiased"]


def updates(count, rounds):
    r = np.random.default_rng(5)
    course = r.standard_normal(count)
    for _ in range(rounds):
        yield {
            "normal": r.standard_normal(count),
            "tails": r.standard_t(2.5, count),
            "signs": r.choice([-1.0, 1], count),
            "same signs": np.sign(course),
            "sparse": r.standard_normal(count) * (r.random(count) < 0.02),
            "drift": course + 0.3 * r.standard_normal(count),
            "offset": 1 + 0.5 * r.standard_normal(count),
            "constant": np.ones(count),
        }


def narrow(values, dtype):
    floats = values.astype("f4")
    return (
        floats
        if dtype == "float32"
        else ((floats.view("u4") + 0x8000) >> 16).astype("u2").view(dtype_named("BF16"))
    )


def widen(values):
    return (values if values.dtype == "f4" else (values.astype("u4") << 16).view("f4")).astype("f8")


def train(names, count, rounds, dtype, spec):
    """Yields for each round, by name, the squares of what was to be sent and of what is left."""
    start = narrow(np.random.default_rng(0).normal(0, 0.02, count), dtype)
    model, owed = dict.fromkeys(names, start), dict.fromkeys(names, 0)
    for update in updates(count, rounds):
        new = {k: narrow(widen(model[k]) + update[k] / 1024, dtype) for k in names}
        base = as_base(model)
        got = load(pack(new, f"quantize:{spec}", *base, "--residual", "kept"), *base)
        meant = {k: owed[k] + widen(new[k]) - widen(model[k]) for k in names}
        owed = {k: owed[k] + widen(new[k]) - widen(got[k]) for k in names}
        yield {k: (meant[k] @ meant[k], owed[k] @ owed[k]) for k in names}
        model = got


NAMES = list(next(updates(1, 1)))


def least_share(spec):
    """Signs are the worst case: each takes 12 bits, headers as many, and a search may miss half."""
    return float(spec.split(",")[0].removeprefix("bits=")) / 64


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("spec", SPECS)
def test_no_tensor_of_a_model_loses_ground_or_starves(spec, dtype):
    rounds = list(train(NAMES, 16384, 2 * ROUNDS, dtype, spec))
    for squares in rounds:
        meant, left = np.sum(list(squares.values()), axis=0)
        assert left <= (1 - least_share(spec)) * meant
        assert [name for name, (meant, left) in squares.items() if left > 1.00001 * meant] == []
    for name in NAMES:
        assert any(squares[name][1] <= 0.9999 * squares[name][0] for squares in rounds[ROUNDS:]), (
            name
        )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["same signs", "drift", "offset"])
def test_a_tensor_alone_gains_in_every_round(name, dtype):
    spec = "bits=0.05"
    for squares in train([name], 16384, ROUNDS, dtype, spec):
        meant, left = squares[name]
        assert left <= (1 - least_share(spec)) * meant
