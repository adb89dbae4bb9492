"""LoRA adapters are averaged as products. NumPy's SVD in float64 says what is right."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from support import CHUNK, fx, read_safetensors, refused, write_safetensors

STEM = "base_model.model."
SIZES = {"layers.0.q": (40, 30), "layers.1.q": (40, 30), "layers.10.mlp.up": (70, 30)}


def setting(config, general, patterns, module):
    for key, value in config.get(patterns, {}).items():
        if re.match(rf"(.*\.)?({key})$", module):
            return value
    return config[general]


def scale_of(config, module):
    rank = setting(config, "r", "rank_pattern", module)
    alpha = setting(config, "lora_alpha", "alpha_pattern", module)
    return alpha / (rank**0.5 if config.get("use_rslora") else rank)


def write(name, tensors, config):
    Path(name).mkdir(exist_ok=True)
    write_safetensors(f"{name}/adapter_model.safetensors", tensors)
    Path(name, "adapter_config.json").write_text(json.dumps(config))
    return name


def read(name):
    config = json.loads(Path(name, "adapter_config.json").read_text())
    return read_safetensors(f"{name}/adapter_model.safetensors"), config


def adapter(name, r=4, *, sizes=SIZES, start=None, drift=0.0, size=0.1, **config):
    """With a `start`, its A is within `drift` of that of others with the same one."""
    config = {"peft_type": "LORA", "r": r, "lora_alpha": 8, "base_model_name_or_path": "m"} | config
    own = np.random.default_rng(list(name.encode()))
    shared = own if start is None else np.random.default_rng(start)
    tensors = {}
    for module, (rows, columns) in sizes.items():
        rank = setting(config, "r", "rank_pattern", module)
        a = shared.normal(size=(rank, columns)) + drift * own.normal(size=(rank, columns))
        tensors[f"{STEM}{module}.lora_A.weight"] = np.float32(a / columns**0.5)
        tensors[f"{STEM}{module}.lora_B.weight"] = np.float32(size * own.normal(size=(rows, rank)))
    return write(name, tensors, config)


def factors(name, module):
    tensors, config = read(name)
    b, a = (np.float64(tensors[f"{STEM}{module}.lora_{side}.weight"]) for side in "BA")
    assert len(a) == setting(config, "r", "rank_pattern", module)
    return b, a


def product(name, module):
    b, a = factors(name, module)
    return scale_of(read(name)[1], module) * b @ a


def best(matrix, rank):
    u, s, v = np.linalg.svd(matrix, full_matrices=False)
    return u[:, :rank] * s[:rank] @ v[:rank]


def assert_near(got, wanted):
    assert np.linalg.norm(got - wanted) <= 1e-5 * np.linalg.norm(wanted)


def run(*arguments, out="out"):
    return json.loads(fx("model", "aggregate", *arguments, "-o", out, "--json").stdout)


def check(sites, weights, *options, ranks, sizes=SIZES):
    report = run(*sites, "-w", ",".join(map(str, weights)), *options)
    lost = whole = 0
    for module, rank in zip(sizes, ranks, strict=True):
        exact = np.average([product(site, module) for site in sites], 0, weights)
        assert len(factors("out", module)[1]) == rank
        assert_near(product("out", module), best(exact, rank))
        lost += np.sum((exact - best(exact, rank)) ** 2)
        whole += np.sum(exact**2)
    assert report["lora_rank"] == max(ranks)
    assert report["lora_lost"] == pytest.approx((lost / whole) ** 0.5, abs=1e-6)
    return report


@pytest.mark.parametrize(
    ("options", "ranks"),
    [
        ([], [8, 8, 12]),
        (["--rank=3"], [3] * 3),
        (["--rank=50"], [50] * 3),
        (["--rank=full"], [14, 17, 24]),
    ],
)
def test_any_mix_of_ranks_and_scales(options, ranks):
    sites = [
        adapter("a", 2, lora_alpha=64, rank_pattern={r"layers\.\d\.q": 2, "up": 12, "mlp.up": 1}),
        adapter("b", 4, use_rslora=True, rank_pattern={"^layers.1.(?:q|k)": 7, "p": 9}),
        adapter("c", 8, alpha_pattern={"0.q": 3.5, "0.mlp.up": 100}),
    ]
    check(sites, [1, 5, 2], *options, ranks=ranks)


@pytest.mark.parametrize("drift", [0, 1e-7, 1e-6, 1e-5, 1e-3, 0.1])
@pytest.mark.parametrize("rank", [3, 4, 12])
def test_sites_whose_factors_share_a_start(drift, rank):
    sites = [adapter(name, start=1, drift=drift) for name in "abc"]
    check(sites, [1, 2, 3], f"--rank={rank}", ranks=[rank] * 3)


def test_factors_of_several_chunks():
    sizes = {"tall": (CHUNK // 2 + 5, 9), "wide": (9, CHUNK // 2 + 5)}
    sites = [adapter("a", 5, sizes=sizes), adapter("b", 3, sizes=sizes)]
    check(sites, [1, 2], ranks=[5, 5], sizes=sizes)


def test_the_result_does_not_depend_on_the_threads():
    sites = [adapter("a", 2), adapter("b", 4)]
    run(*sites, "--threads=1", out="one")
    run(*sites, "--threads=3", out="three")
    one, three = (Path(out, "adapter_model.safetensors").read_bytes() for out in ("one", "three"))
    assert one == three


def test_a_frozen_factor_stays_and_allows_any_method():
    sites = [adapter(name, start=1) for name in "abc"]
    run(*sites, "--method=median")
    for module in SIZES:
        b, a = factors("out", module)
        assert np.array_equal(a, factors("a", module)[1])
        assert np.array_equal(b, np.median([factors(site, module)[0] for site in sites], 0))


def test_equal_factors_at_other_scales_are_not_plain():
    sites = [adapter("a", start=1), adapter("b", start=1, lora_alpha=64)]
    check(sites, [1, 1], "--into=b", "--strict", ranks=[4] * 3)
    refused("model", "aggregate", *sites, "-o", "x.safetensors", saying="no place for a config")


def test_a_file_goes_with_the_config_of_the_largest_rank():
    sites = [adapter(f"r{rank}", rank) for rank in (2, 4, 8)]
    refused("model", "aggregate", *sites, "--into=r2", "-o", "out", saying="leave out --into")
    said = fx("model", "aggregate", *sites, "-o", "x.safetensors").stdout
    assert "r8/adapter_config.json" in said and "LoRA: rank 8, which leaves out" in said
    write("out", read_safetensors("x.safetensors"), read("r8")[1])
    exact = np.mean([product(site, "layers.0.q") for site in sites], 0)
    assert_near(product("out", "layers.0.q"), best(exact, 8))


def test_the_result_is_turned_toward_the_base():
    adapter("base", start=1, size=0)
    run(*(adapter(name, start=1, drift=0.01) for name in "abc"), "--base=base")
    for module in SIZES:
        ours, theirs = (
            np.hstack([b.T, a]) for b, a in (factors(x, module) for x in ("out", "base"))
        )
        u, _, v = np.linalg.svd(theirs @ ours.T)
        assert np.allclose(u @ v, np.eye(4), atol=1e-4)
        a, start = factors("out", module)[1], factors("base", module)[1]
        assert np.linalg.norm(a - start) < 0.3 * np.linalg.norm(start)


@pytest.mark.parametrize("size", [0, 0.1])
def test_unused_directions_can_be_trained(size):
    run(adapter("a", 2, size=size), adapter("b", 3, size=size), "--rank=9")
    for module in SIZES:
        b, a = factors("out", module)
        assert np.linalg.svd(a, compute_uv=False)[-1] > 0.2
        assert np.linalg.matrix_rank(b, 1e-6) == (5 if size else 0)


def test_updates_are_measured_and_clipped_as_products():
    adapter("base", 3)
    sites = [adapter("a", 2), adapter("b", 8, size=0.3), adapter("c", 16, size=0.01)]
    updates = [{m: product(site, m) - product("base", m) for m in SIZES} for site in sites]
    norms = [sum(np.sum(x**2) for x in update.values()) ** 0.5 for update in updates]
    clip = np.median(norms)
    report = run(*sites, "--base=base", f"--clip={clip}", "--rank=full", "--strict")
    assert [site["norm"] for site in report["sites"]] == pytest.approx(norms, rel=1e-5)
    for m in SIZES:
        kept = [update[m] * min(1, clip / norm) for update, norm in zip(updates, norms)]
        assert_near(product("out", m), product("base", m) + np.mean(kept, 0))


def test_copies_and_unchanged_sites_are_found():
    adapter("base")
    sites = [adapter("a"), adapter("b"), write("c", *read("a")), write("d", *read("base"))]
    report = run(*sites, "--base=base")
    assert [site["marks"] for site in report["sites"]] == [[], [], ["copy"], ["unchanged"]]


@pytest.mark.parametrize(
    ("config", "saying"),
    [
        ({"base_model_name_or_path": "other"}, 'base_model_name_or_path is "other"'),
        ({"use_dora": True}, "use_dora"),
        ({"peft_type": "LOHA"}, "LOHA"),
        ({"peft_type": "ADALORA"}, "ADALORA"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights"),
        ({"init_lora_weights": "corda"}, "corda"),
        ({"r": 5}, "its factors have 4"),
        ({"lora_alpha": "8"}, "no valid rank"),
        ({"alpha_pattern": {"(?i)Q": 3}}, "cannot match"),
    ],
)
def test_refusals(config, saying):
    tensors, good = read(adapter("b"))
    write("b", tensors, good | config)
    refused("model", "aggregate", adapter("a"), "b", "-o", "out", saying=saying)
    assert not Path("out").exists()


def test_pissa_needs_one_rank():
    sites = [adapter(name, init_lora_weights="pissa") for name in "ab"]
    refused("model", "aggregate", *sites, "--rank=8", "-o", "out", saying="changes the base")
    check(sites, [1, 1], ranks=[4] * 3)


@pytest.mark.parametrize("option", ["--method=median", "--optimizer=sgd"])
def test_methods_for_single_values_are_refused(option):
    sites = [adapter(name) for name in "abc"]
    refused("model", "aggregate", *sites, "--base=a", option, "-o", "out", saying="no meaning")


@pytest.mark.parametrize(
    ("left", "right", "shapes"),
    [
        ("m.lora_B.default.weight", "m.lora_A.default.weight", [(32, 4), (4, 32)]),
        ("m.lora_embedding_B", "m.lora_embedding_A", [(32, 4), (4, 50)]),
        ("m.lora_up.weight", "m.lora_down.weight", [(32, 4, 1, 1), (4, 5, 3, 3)]),
        ("m.lora.up.weight", "m.lora.down.weight", [(32, 4), (4, 32)]),
        ("m.lora_b", "m.lora_a", [(32, 4), (4, 32)]),
        ("m.lora_a", "m.lora_b", [(32, 4), (4, 32)]),
        ("m/lora_kernel_a", "m/lora_kernel_b", [(3, 3, 5, 4), (4, 32)]),
    ],
)
def test_bare_factors(left, right, shapes):
    rng = np.random.default_rng(0)
    named = dict(zip((left, right, "head"), (*shapes, (7,))))
    sites = [{name: np.float32(rng.normal(size=to)) for name, to in named.items()} for _ in "ab"]
    for name, site in zip("ab", sites):
        write_safetensors(f"{name}.safetensors", site)
    run("a.safetensors", "b.safetensors", "--strict", out="x.safetensors")
    result = read_safetensors("x.safetensors")
    *given, got = (
        np.float64(x[left]).reshape(-1, 4) @ x[right].reshape(4, -1) for x in (*sites, result)
    )
    assert {name: x.shape for name, x in result.items()} == named
    assert_near(got, best(np.mean(given, 0), 4))
    assert np.allclose(result["head"], (sites[0]["head"] + sites[1]["head"]) / 2)


@pytest.mark.parametrize(
    ("rank", "extra", "saying"),
    [
        (2, None, "the LoRA rank"),
        (4, "layers.0.q.lora_magnitude_vector", "DoRA"),
        (4, "layers.0.q.alpha", "holds a scale"),
    ],
)
def test_bare_factors_of_doubtful_meaning(rank, extra, saying):
    for name, r, value in (("a", 4, 1.5), ("b", rank, 2.5)):
        more = {STEM + extra: np.float32([value])} if extra else {}
        write_safetensors(f"{name}.safetensors", read(adapter(name, r))[0] | more)
    refused("model", "aggregate", "a.safetensors", "b.safetensors", "-o", "x.npz", saying=saying)
    refused("model", "aggregate", "a", "b.safetensors", "-o", "x.npz", saying="has none")


def test_an_adapter_that_is_not_finite_is_named_or_skipped():
    run = "model", "aggregate", adapter("a"), adapter("b", size=np.nan), adapter("c"), "-o", "out"
    refused(*run, saying="has NaN")
    fx(*run, "--bad-sites", "skip", "--rank", "full")
    for module in SIZES:
        assert_near(product("out", module), (product("a", module) + product("c", module)) / 2)


@pytest.mark.parametrize(("size", "mark"), [(1e4, "too-large"), (np.nan, "not-finite")])
def test_only_the_bad_adapter_is_left_out(size, mark):
    adapter("base", size=0)
    honest = [adapter("a", 2), adapter("b", 4, lora_alpha=32), adapter("c", 8, use_rslora=True)]
    sites = [adapter("bad", 16, size=size), *honest]
    refused("model", "aggregate", *sites, "--base=base", "-o", "out", saying="bad/")
    report = run(*sites, "--base=base", "--bad-sites=skip")
    assert [site["marks"] for site in report["sites"]] == [[mark], [], [], []]
    for module in SIZES:
        exact = np.mean([product(site, module) for site in honest], 0)
        assert_near(product("out", module), best(exact, 8))


def test_a_module_is_averaged_over_the_sites_that_adapt_it():
    sites = [adapter("a", 8, sizes={"layers.0.q": (40, 30)}), adapter("b", 2), adapter("c", 3)]
    run(*sites, "--partial", "--rank=full")
    for module in SIZES:
        senders = sites if module == "layers.0.q" else sites[1:]
        assert_near(product("out", module), np.mean([product(x, module) for x in senders], 0))


def test_differences_of_factors_are_added_to_the_base_first():
    start, config = read(adapter("base"))
    for site in (adapter("a"), adapter("b")):
        write(f"{site}-less", {name: x - start[name] for name, x in read(site)[0].items()}, config)
    run("a-less", "b-less", "--updates", "--base=base", "--rank=full")
    for module in SIZES:
        assert_near(product("out", module), (product("a", module) + product("b", module)) / 2)


def upload(site, *options, pipeline="zstd"):
    fx("model", "pack", "-i", site, "-o", f"{site}.pbuf", "--pipeline", pipeline, *options)
    return f"{site}.pbuf"


def assert_is_average(name, sites, rank):
    for module in SIZES:
        exact = np.mean([product(site, module) for site in sites], 0)
        assert_near(product(name, module), best(exact, rank))


@pytest.mark.parametrize("ranks", [(4, 4), (2, 8)])
def test_a_proto_carries_the_config_up_and_down(ranks):
    sites = [adapter("a", ranks[0]), adapter("b", ranks[1], lora_alpha=64)]
    uploads = [upload(site) for site in sites]
    fx("model", "aggregate", *uploads, "-o", "direct")
    fx("model", "aggregate", *uploads, "-o", "down.pbuf", "--pipeline", "zstd")
    fx("history", "add", "down.pbuf")
    fx("model", "save", "-i", "@last", "-o", "fresh")
    fx("model", "save", "-i", "down.pbuf", "--into", "b", "-o", "copy")
    for name in "direct", "fresh", "copy":
        assert_is_average(name, sites, ranks[1])
        assert b"lora_alpha" not in Path(name, "adapter_model.safetensors").read_bytes()


def test_a_new_rank_replaces_the_config_that_all_uploads_had():
    sites = [adapter("a"), adapter("b")]
    down = "-o", "down.pbuf", "--pipeline", "zstd"
    fx("model", "aggregate", *map(upload, sites), "--rank", 6, *down)
    fx("model", "save", "-i", "down.pbuf", "-o", "out")
    assert_is_average("out", sites, 6)


def test_adapters_go_round_as_lossy_differences():
    fx("history", "add", adapter("base", start=1, size=0))
    sites = [adapter("a", start=1, drift=0.1), adapter("b", start=1, drift=0.1, lora_alpha=16)]
    lossy = "quantize:bits=12"
    uploads = [upload(site, "--base", "@last", pipeline=lossy) for site in sites]
    fx("model", "aggregate", *uploads, "--base", "@last", "--pipeline", lossy, "-o", "down.pbuf")
    fx("history", "add", "down.pbuf")
    fx("model", "save", "-i", "@last", "-o", "out")
    for module in SIZES:
        wanted = best(np.mean([product(site, module) for site in sites], 0), 4)
        assert np.linalg.norm(product("out", module) - wanted) < 0.01 * np.linalg.norm(wanted)


def test_a_proto_with_no_place_for_the_config_is_refused():
    command = "model", "pack", "-i", adapter("a"), "-o", "a.pbuf", "--pipeline", "none"
    refused(*command, saying=["no place for the config", "zstd"])
    fx(*command, "--allow", "no-config")
