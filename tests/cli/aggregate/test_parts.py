"""`fx model aggregate` on parts of a model, and on one model under other names."""

import numpy as np
import pytest

from support import CHUNK, assert_identical, fx, gaussian, load, refused, write_safetensors
from support.aggregation import METHODS

BASE = {
    "body.weight": gaussian(CHUNK // 16 + 1, 16),
    "body.nan": np.array([np.nan, -0.0], "f2"),
    "head.weight": gaussian(4, 32, seed=1),
    "norm.running_var": 1 + gaussian(8, seed=2),
    "head.bias": gaussian(4, seed=3),
}
HEAD = ["head.bias", "head.weight"]
BODY = ["body.weight", "norm.running_var"]


def trained(site, names, base=BASE):
    return {n: base[n] + gaussian(*base[n].shape, seed=10 + site) / 10 for n in names}


def write(*models):
    paths = [f"{i}.safetensors" for i in range(len(models))]
    for path, model in zip(paths, models):
        write_safetensors(path, model)
    return paths


def combined(*args):
    fx("model", "aggregate", *args, "-o", "out.safetensors", "--force")
    return load("out.safetensors")


def mean(sites, name):
    return np.mean([site[name].astype("f8") for site in sites], 0).astype("f4")


@pytest.fixture(autouse=True)
def base_file(own_folder):
    write_safetensors("base.safetensors", BASE)


@pytest.mark.parametrize("option", ["--base", "--into"])
def test_the_rest_comes_from_the_whole_model(option):
    sites = [trained(i, HEAD) for i in range(2)]
    got = combined(*write(*sites), option, "base.safetensors")
    assert list(got) == list(load("base.safetensors"))
    assert_identical({n: got[n] for n in BASE}, {**BASE, **{n: mean(sites, n) for n in HEAD}})


def test_what_is_excluded_comes_from_the_template_or_else_the_base():
    sites = [trained(i, BASE) for i in range(2)]
    options = [*write(*sites), "--exclude", "norm.*", "--exclude", "*.nan"]
    options += ["--base", "base.safetensors"]
    for more, source in ([], BASE), (["--into", "1.safetensors"], sites[1]):
        got = combined(*options, *more)
        assert np.array_equal(got["norm.running_var"], source["norm.running_var"])
        assert np.array_equal(got["head.weight"], mean(sites, "head.weight"))


def test_a_template_that_is_a_part_gives_that_part():
    paths = write(*[trained(i, HEAD) for i in range(2)])
    assert sorted(combined(*paths, "--base", "base.safetensors", "--into", paths[0])) == HEAD


def test_different_parts_are_refused_with_their_cause():
    paths = write(trained(0, HEAD + BODY), trained(1, HEAD))
    for order in paths, paths[::-1]:
        done = fx("model", "aggregate", *order, "-o", "out.pt", status=1)
        assert "'1.safetensors' lacks the tensor" in done.stderr and "--partial" in done.stderr
        assert "cut short" not in done.stderr


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "options",
    [[], ["--base", "base.safetensors"], ["--base", "base.safetensors", "--optimizer", "sgd"]],
)
def test_each_tensor_is_combined_over_the_sites_that_have_it(method, options):
    parts = [HEAD, BODY, HEAD + BODY, BODY, HEAD, BODY]
    paths = write(*[trained(i, names) for i, names in enumerate(parts)])
    got = combined(*paths, "-w", "1,2,3,4,5,6", "--partial", "--method", method, *options)
    for names in HEAD, BODY:
        have = [i for i, part in enumerate(parts) if names[0] in part]
        alone = [arg for name in names for arg in ("--include", name)]
        weights = ",".join(str(i + 1) for i in have)
        want = combined(*[paths[i] for i in have], "-w", weights, "--method", method, *alone)
        for name in names:
            np.testing.assert_allclose(got[name], want[name], rtol=1e-6, atol=1e-9)


def test_a_part_is_clipped_by_its_own_norm():
    sites = [trained(0, ["head.weight"]), trained(1, ["head.weight", "body.weight"])]
    options = ["--partial", "--base", "base.safetensors", "--clip", "0.001", "-w", "1,3"]
    got = combined(*write(*sites), *options, "--dtype", "float64", "--bad-sites", "keep")
    updates = [{n: site[n] - BASE[n].astype("f8") for n in site} for site in sites]
    scales = [0.001 / np.sqrt(sum(np.sum(v**2) for v in u.values())) for u in updates]
    head = (scales[0] * updates[0]["head.weight"] + 3 * scales[1] * updates[1]["head.weight"]) / 4
    for name, want in ("head.weight", head), ("body.weight", scales[1] * updates[1]["body.weight"]):
        np.testing.assert_allclose(got[name] - BASE[name], want, rtol=1e-4, atol=1e-14)


def test_a_tensor_that_only_weightless_sites_have_is_refused():
    paths = write(trained(0, HEAD), trained(1, HEAD + BODY))
    options = ["--partial", "-w", "1,0", "-o", "out.pt"]
    refused("model", "aggregate", *paths, *options, saying="has a weight of 0")


def test_partial_does_not_join_one_model_under_two_prefixes():
    paths = write(trained(0, HEAD), {f"module.{n}": v for n, v in trained(1, HEAD).items()})
    refused("model", "aggregate", *paths, "--partial", "-o", "out.pt", saying="--strip-prefix")


def test_like_matches_layer_numbers_and_positions():
    start = {name: gaussian(9, 9, seed=i) for i, name in enumerate("ab")}
    sites = [trained(i, "ab", start) for i in range(3)]
    names = [("dense/kernel", "dense_1/kernel"), ("dense_9/kernel", "dense_10/kernel")]
    paths = write(*[dict(zip(own, site.values())) for own, site in zip(names, sites)])
    np.savez("arrays.npz", *sites[2].values())
    refused("model", "aggregate", *paths, "-o", "out.pt", saying="--like")
    np.savez("like.npz", **dict(zip(names[0], start.values())))
    got = combined(*paths, "arrays.npz", "--like", "like.npz")
    assert_identical(got, {new: mean(sites, old) for new, old in zip(names[0], "ab")})


@pytest.mark.parametrize(
    ("twice", "options"),
    [("first", []), ("second", []), ("base", []), ("base", ["--exclude", "lm_head"])],
)
def test_tied_weights_may_be_stored_once_or_twice(twice, options):
    start = {"embed": gaussian(50, 16), "mix": gaussian(16, 16, seed=1)}
    sites = [trained(i, start, start) for i in range(2)]
    tied = {"first": sites[0], "second": sites[1], "base": start}[twice]
    tied["lm_head"] = tied["embed"]
    write_safetensors("base.safetensors", start)
    got = combined(*write(*sites), "--base", "base.safetensors", *options)
    assert np.array_equal(got["embed"], mean(sites, "embed"))
    assert np.array_equal(got["lm_head"], got["embed"])


def test_a_frozen_copy_in_the_base_is_not_tied():
    online = {"online.weight": gaussian(16, 16), "online.bias": gaussian(16)}
    target = {name.replace("online", "target"): value for name, value in online.items()}
    write_safetensors("base.safetensors", {**online, **target})
    got = combined(*write(trained(0, online, online)), "--base", "base.safetensors")
    assert_identical({name: got[name] for name in target}, target)


def test_a_scalar_may_come_back_as_one_element():
    paths = write(
        {"steps": np.array(2), **trained(0, HEAD)}, {"steps": np.array([2]), **trained(1, HEAD)}
    )
    assert combined(*paths)["steps"].shape == ()
    assert combined(*paths, "--into", paths[1])["steps"].shape == (1,)


@pytest.mark.parametrize("model", [{}, {"q.lora_A.weight": np.zeros(0, "f4")}])
def test_a_model_with_no_values_is_refused(model):
    paths = write(model, model)
    refused("model", "aggregate", *paths, "-o", "out.pt", saying="has no values")
    refused("model", "verify", paths[0], saying="has no values")


def test_an_adapters_module_is_averaged_over_the_sites_that_have_it():
    def adapter(site, modules):
        shapes = {"lora_A": (2, 16), "lora_B": (16, 2)}
        return {
            f"{module}.{factor}.weight": gaussian(*shape, seed=site + ord(module))
            for module in modules
            for factor, shape in shapes.items()
        }

    def product(model, module):
        return model[f"{module}.lora_B.weight"] @ model[f"{module}.lora_A.weight"]

    sites = [adapter(0, "q"), adapter(1, "qv")]
    got = combined(*write(*sites), "--partial", "--rank", "full")
    for module, holders in ("q", sites), ("v", sites[1:]):
        want = np.mean([product(site, module) for site in holders], 0)
        np.testing.assert_allclose(product(got, module), want, atol=1e-7)
