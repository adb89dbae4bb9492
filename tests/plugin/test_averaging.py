"""Averages, reports and optimizers for arrays in memory, against NumPy and the command line."""

import ctypes
import re
import textwrap

import numpy as np
import pytest

from fx_pipelines import InputError, Optimizer, Snapshot, _library, average, report
from support import (
    CHUNK,
    ROOT,
    fx_json,
    gaussian,
    new_key,
    read_safetensors,
    write_safetensors,
)

WEIGHTS = [120, 80, 300, 50, 10]
OPTIMIZERS = {
    "sgd": {"learning_rate": 0.7, "momentum": 0.9},
    "adam": {"learning_rate": 0.02, "beta1": 0.0},
    "yogi": {"beta2": 0.9, "tau": 0.01},
    "adagrad": {},
}
BASE = {
    "w": gaussian(CHUNK + 5),
    "b": gaussian(4, 10, seed=1),
    "bn.running_var": 1 + gaussian(8, seed=2),
    "bn.num_batches_tracked": np.array(3),
    "mask": np.array([0, -np.inf], np.float32),
}


def trained(base, site, round=0, scale=0.1):
    """A step that the sites share in part."""
    model = dict(base)
    for name in ("w", "b", "bn.running_var"):
        shared, own = (gaussian(*base[name].shape, seed=s) for s in (9, 10 + site + 10 * round))
        model[name] = base[name] + np.float32(scale) * (shared + own)
    return model


def sites_of(base, round=0):
    return [trained(base, site, round) for site in range(len(WEIGHTS))]


def stacked(sites, name):
    return np.array([site[name] for site in sites], np.float64)


def norm_of(site):
    return np.sqrt(sum(np.sum((site[n].astype(float) - BASE[n]) ** 2) for n in ("w", "b")))


def on_command_line(sites, base, *options):
    paths = [write_safetensors(f"{i}.safetensors", site) for i, site in enumerate(sites)]
    write_safetensors("base.safetensors", base)
    common = "--base base.safetensors -o out.safetensors --force --json -w".split()
    printed = fx_json("model", "aggregate", *paths, *common, ",".join(map(str, WEIGHTS)), *options)
    return read_safetensors("out.safetensors"), printed


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("weighted-average", lambda values: np.average(values, 0, WEIGHTS)),
        ("median", lambda values: np.median(values, 0)),
        ("trimmed-mean", lambda values: np.sort(values, 0)[1:-1].mean(0)),
    ],
)
@pytest.mark.filterwarnings("ignore:.*counts every site alike")
def test_a_method_matches_numpy(method, expected):
    sites = sites_of(BASE)
    model, _ = average([Snapshot(sites[0]), *sites[1:]], WEIGHTS, method=method, round=4)
    assert (model.round, list(model)) == (4, list(BASE))
    np.testing.assert_allclose(model["w"], expected(stacked(sites, "w")), rtol=1e-6, atol=1e-12)
    np.testing.assert_array_equal(model["mask"], BASE["mask"])


def test_clipping_scales_the_whole_update():
    site = trained(BASE, 0)
    model, found = average([site], base=BASE, clip=0.5)
    assert norm_of(model) == pytest.approx(0.5, 1e-4)
    assert found.sites[0].clipped and found.sites[0].norm == pytest.approx(norm_of(site))


def test_the_average_keeps_what_the_sites_dtype_would_round_away():
    sites = [{"w": np.float16([1, 0.5])}, {"w": np.float16([1 + 2**-10, 0.5])}]
    assert average(sites, dtype="float16")[0]["w"].dtype == np.float16
    assert average(sites)[0]["w"].tolist() == [1 + 2**-11, 0.5]


def numpy_step(
    name, change, m, v, learning_rate=0.01, momentum=0, beta1=None, beta2=0.99, tau=1e-3
):
    if name == "sgd":
        m = momentum * m + change
        return learning_rate * m, m, v
    beta1 = (0 if name == "adagrad" else 0.9) if beta1 is None else beta1
    m, square = beta1 * m + (1 - beta1) * change, change**2
    v = {
        "adam": beta2 * v + (1 - beta2) * square,
        "yogi": v - (1 - beta2) * square * np.sign(v - square),
        "adagrad": v + square,
    }[name]
    return learning_rate * m / (np.sqrt(v) + tau), m, v


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_three_rounds_with_restarts_match_numpy(name):
    base, m, v, state = BASE, 0, 0, Optimizer(name).save()
    for round in range(3):
        optimizer, sites = Optimizer(name, **OPTIMIZERS[name]), sites_of(base, round)
        optimizer.restore(state)
        model, _ = average(sites, WEIGHTS, base=base, optimizer=optimizer)
        change = np.average(stacked(sites, "b"), 0, WEIGHTS) - base["b"]
        move, m, v = numpy_step(name, change, m, v, **OPTIMIZERS[name])
        np.testing.assert_allclose(model["b"], base["b"] + move, atol=5e-8)
        plain, _ = average(sites, WEIGHTS)
        for unstepped in ("bn.running_var", "bn.num_batches_tracked", "mask"):
            np.testing.assert_array_equal(model[unstepped], plain[unstepped])
        base, state = model, optimizer.save()


def test_a_failure_leaves_the_moments_as_they_were():
    optimizer, twin, sites = Optimizer("adam"), Optimizer("adam"), sites_of(BASE)
    for each in (optimizer, twin):
        average(sites, base=BASE, optimizer=each)
    with pytest.raises(InputError, match="'site 6' is a copy of 'site 1'"):
        average([*sites, sites[0]], base=BASE, optimizer=optimizer, strict=True)
    with pytest.raises(InputError, match="kept for another model"):
        average([{"b": sites[0]["b"]}], base=BASE, optimizer=optimizer)
    with pytest.raises(InputError, match="the state of yogi, not of adam"):
        optimizer.restore(Optimizer("yogi").save())
    assert optimizer.save() == twin.save() != Optimizer("adam").save()


def test_a_state_is_encrypted_where_the_pipeline_is():
    secret = Optimizer("adam", pipeline=f"quantize:bits=1+encrypted:key_file={new_key()}")
    sites = sites_of(BASE)
    average(sites, base=BASE, optimizer=secret)
    state = secret.save()
    with pytest.raises(InputError, match="it is encrypted"):
        Optimizer("adam").restore(state)
    with pytest.raises(InputError, match="key"):
        Optimizer("adam", pipeline=f"encrypted:key_file={new_key('other.key')}").restore(state)
    with pytest.raises(InputError, match="not encrypted"):
        secret.restore(Optimizer("adam").save())
    second, _ = average(sites, base=BASE, optimizer=secret)
    secret.restore(state)
    assert average(sites, base=BASE, optimizer=secret)[0] == second


def sites_with_faults():
    sites = {f"honest {i}": site for i, site in enumerate(sites_of(BASE))}
    sites["huge"] = {**trained(BASE, 5), "b": BASE["b"] + 3311}
    return {
        **sites,
        "against": trained(BASE, 6, scale=-0.1),
        "idle": BASE,
        "twin": sites["honest 1"],
    }


def test_the_report_marks_the_sites_that_are_off():
    sites = sites_with_faults()
    found = report(sites, base=BASE, bad_sites="keep")
    marked = {site.name: site for site in found.sites if site.marks}
    assert {name: site.marks for name, site in marked.items()} == {
        "huge": ("too-large",),
        "against": ("contrary",),
        "idle": ("unchanged",),
        "twin": ("copy",),
    }
    assert marked["twin"].copy_of == "honest 1"
    assert marked["huge"].tensor == "b" and marked["idle"].cosine is None
    assert [site.norm for site in found.sites] == pytest.approx(list(map(norm_of, sites.values())))
    with pytest.warns(UserWarning) as caught:
        assert average(sites, base=BASE, bad_sites="keep")[1] == found
    assert {str(each.message) for each in caught} == {site.warning for site in marked.values()}


def test_the_report_matches_the_command_lines():
    sites = list(sites_with_faults().values())[2:7]
    printed = on_command_line(sites, BASE, "--clip", "5")[1]["sites"]
    found = report(sites, WEIGHTS, base=BASE, clip=5).sites
    for key in ("weight", "norm", "cosine", "tensor", "clipped"):
        assert [getattr(site, key) for site in found] == [site[key] for site in printed]
    assert [list(site.marks) for site in found] == [site["marks"] for site in printed]


def test_the_table_is_aligned_and_no_name_forges_a_line():
    base = {"w": np.float32([0.5, 0.5])}
    sites = {"Zürich": {"w": np.float32([3.5, 4.5])}, "a\nb": base}
    assert str(report(sites, {"a\nb": 5, "Zürich": 1200}, base=base, clip=1)).splitlines() == [
        "site    weight  update norm  cosine  stands out in  remarks",
        "Zürich    1200            5       -  w              clipped",
        "a\\nb         5            0       -  -              unchanged",
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sites": []}, "at least one site"),
        ({"sites": BASE}, "each site must be a mapping"),
        ({"sites": [BASE, {}]}, "'site 2' has no arrays"),
        ({"sites": {"a": BASE, "b": {"w": BASE["w"]}}}, "'b'"),
        ({"sites": {"a": BASE, "b": {**BASE, "b": BASE["b"] * np.nan}}}, "'b'.*NaN"),
        ({"weights": [1, 2]}, "2 weights for 1 sites"),
        ({"weights": [np.nan]}, "weight of 'site 1'"),
        ({"weights": [0]}, "add up to 0"),
        ({"method": "mean"}, "no method 'mean'"),
        ({"trim": 0}, "is for the method trimmed-mean"),
        ({"method": "trimmed-mean", "trim": 0.5}, "under 0.5"),
        ({"clip": 1}, "clip option needs the model"),
        ({"clip": 0, "base": BASE}, "above 0, not 0"),
        ({"optimizer": Optimizer("sgd")}, "optimizer option needs the model"),
        ({"base": {"w": BASE["w"]}}, "none like it"),
        ({"dtype": "int8"}, "must be a float"),
        ({"sites": [{"w": np.float32([1e9])}], "dtype": "float16"}, "float16"),
    ],
)
def test_a_bad_request_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        average(**{"sites": [BASE], **changes})


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("adamw", {}, "no optimizer 'adamw'"),
        ("adam", {"momentum": 0.9}, "momentum option is for the optimizer sgd"),
        ("adam", {"beta2": 1}, "under 1"),
        ("sgd", {"learning_rate": 0}, "above 0, not 0"),
        ("yogi", {"tau": np.nan}, "above 0"),
    ],
)
def test_a_bad_optimizer_is_refused(name, settings, message):
    with pytest.raises(InputError, match=message):
        Optimizer(name, **settings)


def test_options_may_grow():
    def make(extra):
        options = bytes(_library.OptimizerOptions(b"sgd")) + extra
        size, handle = ctypes.c_size_t(len(options)), ctypes.c_void_p()
        _library.call(
            _library.lib.fx_server_optimizer_new_sized, size, ctypes.byref(handle), options
        )
        _library.lib.fx_server_optimizer_free(handle)

    make(bytes(8))
    with pytest.raises(InputError, match="an option is set"):
        make(bytes(7) + b"\1")


def test_the_manuals_federation_learns(capsys):
    manual = (ROOT / "man/fx_pipelines.3.md").read_text()
    example = re.search(r"    import numpy.*(?=# SEE ALSO)", manual, re.S)
    names = {}
    exec(textwrap.dedent(example[0]), names)
    assert np.abs(names["model"]["w"] - 1).mean() < 0.1
    assert "north" in capsys.readouterr().out
