"""The same rounds through the command and through Python give the same bytes and warnings."""

import itertools
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

from fx_pipelines import Optimizer, average
from support import assert_identical, fx, gaussian, read_safetensors, write_safetensors

WEIGHTS = [120, 80, 300, 50, 10]
METHODS = ["weighted-average", "median", "geometric-median", "trimmed-mean"]
OPTIMIZERS = {
    None: {},
    "sgd": {"learning_rate": 0.7, "momentum": 0.9},
    "adam": {"beta1": 0},
    "yogi": {"beta2": 0.9, "tau": 0.01},
    "adagrad": {},
}
DTYPES = [("float32", None), ("float16", "float32"), ("float64", "float16")]  # Sites', result's.
NAMES = "conv.weight bn.weight bn.bias bn.running_mean bn.running_var bn.num_batches_tracked mask"


def first_model(dtype):
    floats = [gaussian(8, 40), 1 + gaussian(8, seed=1), gaussian(8, seed=2), gaussian(8, seed=3)]
    floats.append(1 + gaussian(8, seed=4))
    mask = np.array([[0, -np.inf], [0, 0]], dtype)
    return dict(zip(NAMES.split(), [*(x.astype(dtype) for x in floats), np.array(0), mask]))


def trained(base, round, dtype):
    """The statistics move far more than the weights, and each site further than the last."""
    sites = []
    for site in range(1, len(WEIGHTS) + 1):
        *floats, counter, mask = base.values()
        scales = [0.1 * site] * 3 + [20, 20]
        moved = [
            x + scale * np.abs(gaussian(*x.shape, seed=100 * round + 10 * site + i))
            for i, (x, scale) in enumerate(zip(floats, scales))
        ]
        values = [*(x.astype(dtype) for x in moved), np.array(counter + site), mask.astype(dtype)]
        sites.append(dict(zip(base, values)))
    return sites


def flags(**options):
    names = {"learning_rate": "server-lr"}
    return [f"--{names.get(k, k)}={v}" for k, v in options.items() if v is not None]


def by_command(sites, base, *options):
    """The model, and the warnings."""
    paths = [write_safetensors(f"site {i + 1}", site) for i, site in enumerate(sites)]
    write_safetensors("base", base)
    common = "--base base -o out.safetensors --force -w".split()
    said = fx("model", "aggregate", *paths, *common, ",".join(map(str, WEIGHTS)), *options).stderr
    return read_safetensors("out.safetensors"), re.findall("warning: (.*)", said)


def by_python(sites, base, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model, _ = average(sites, WEIGHTS, base=base, **options)
    return dict(model), [re.sub(r"the (\w+) option", r"--\1", str(w.message)) for w in caught]


@pytest.mark.parametrize(("method", "name"), list(itertools.product(METHODS, OPTIMIZERS)))
def test_each_goes_on_from_the_others_state(method, name):
    settings, state = OPTIMIZERS[name], Path("state")
    chosen = flags(optimizer=name, state=name and state, **settings)
    for clip, (stored, dtype) in itertools.product([None, 0.2], DTYPES):
        how = {"method": method, "clip": clip, "dtype": dtype}
        base, optimizer = first_model(stored), name and Optimizer(name, **settings)
        state.unlink(missing_ok=True)
        for round in range(3):
            if name and round == 2:
                theirs, optimizer = optimizer.save(), Optimizer(name, **settings)
                optimizer.restore(state.read_bytes())
                state.write_bytes(theirs)
            sites = trained(base, round, stored)
            written, said = by_command(sites, base, *flags(**how), *chosen)
            base, warned = by_python(sites, base, optimizer=optimizer, **how)
            assert_identical(base, written)
            assert warned == said
            assert not name or optimizer.save() == state.read_bytes()


def test_both_warn_of_the_same():
    base = {"v": gaussian(4, 30), "w": gaussian(30, 4)}
    sites = [
        {name: np.float16(x + 0.001 * gaussian(*x.shape, seed=seed)) for name, x in base.items()}
        for seed in (1, 2, 3, 4, 1)
    ]
    _, said = by_command(sites, base, "--method=trimmed-mean", "--trim=0.1")
    assert by_python(sites, base, method="trimmed-mean", trim=0.1)[1] == said
    wanted = ["is a copy", "every site alike"]
    assert len(said) == len(wanted) and all(words in line for words, line in zip(wanted, said))


@pytest.mark.parametrize("counter", ["int64", "float32", None])
@pytest.mark.parametrize("name", [None, "adam"])
def test_numbered_arrays_get_the_round_of_named_ones(name, counter):
    def run(rename):
        base = first_model("float32")
        *sites, base = (rename(model) for model in [*trained(base, 0, "float32"), base])
        optimizer = name and Optimizer(name)
        model, found = average(sites, WEIGHTS, base=base, clip=0.2, optimizer=optimizer)
        return [x.tobytes() for x in model.values()], [(s.norm, s.clipped) for s in found.sites]

    def named(model):
        model = dict(model)
        if counter:
            return {
                **model,
                "bn.num_batches_tracked": model["bn.num_batches_tracked"].astype(counter),
            }
        return {key: x for key, x in model.items() if key != "bn.num_batches_tracked"}

    model, sites = run(lambda m: {f"arr_{i}": x for i, x in enumerate(named(m).values())})
    assert (model, sites) == run(named)
    assert {clipped for _, clipped in sites} == {True, False}


def test_a_stated_role_overrules_the_name():
    base = first_model("float32")
    sites, roles = trained(base, 0, "float32"), {"conv.*": "statistic"}
    stepped, _ = by_python(sites, base, optimizer=Optimizer("sgd", learning_rate=2), roles=roles)
    options = "--optimizer=sgd", "--server-lr=2", "--role=conv.*=statistic"
    assert_identical(stepped, by_command(sites, base, *options)[0])
    plain, _ = by_python(sites, base)
    assert [name for name in base if (stepped[name] != plain[name]).any()] == [
        "bn.weight",
        "bn.bias",
    ]
