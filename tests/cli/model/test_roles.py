"""The role of a tensor: numbered arrays must get what their names would have given them."""

from pathlib import Path

import numpy as np
import pytest

from support import fx, fx_json, fx_on_terminal, load, new_key, write_safetensors

WIDTH = 32
ROLES = {"mean": "statistic", "var": "statistic", "steps": "counter", "ids": "opaque"}
NAMES = {"mean": "running_mean", "var": "running_var", "steps": "num_batches_tracked"}
# A scale, a shift and a mean start as ones, zeros and zeros. A gain is a small positive scale.
LAYOUTS = {
    "resnet": "matrix scale shift mean var steps " * 3 + "matrix shift",
    "no affine": "matrix mean var steps matrix shift",
    "keras": "matrix shift scale shift mean var matrix scale shift mean var matrix shift",
    "keras without scale": "matrix shift mean var matrix" + " shift mean var" * 3,
    "two batch norms in a row": "matrix" + " scale shift mean var" * 2,
    "layer norm": "ids " + "matrix shift scale shift scale shift " * 2,
    "rms norm": "matrix scale scale scale scale matrix scale scale scale",
    "layer scale": "matrix shift scale shift gain matrix shift gain scale shift",
    "two layer scales": "matrix shift gain gain matrix scale shift",
    "biases": "matrix shift shift shift shift",
    "temperature": "matrix shift scale shift scalar",
}


def values_of(kind, seed, width):
    """Seed 0 gives what a layer starts with."""
    random = np.random.default_rng(seed)
    noise = random.normal(size=width) * bool(seed)
    floats = {
        "matrix": random.normal(size=(4, width)),
        "scale": 1 + noise / 10,
        "gain": 1e-5 * np.exp(noise),
        "shift": noise / 10,
        "mean": noise,
        "var": np.exp(noise),
        "scalar": np.array(2.66),
    }
    integers = {"steps": np.array(7 * seed), "ids": np.arange(width)}
    return integers[kind] if kind in integers else floats[kind].astype("f4")


def arrays_of(layout, seed, width=WIDTH):
    kinds = LAYOUTS[layout].split()
    return [values_of(kind, seed and 100 * seed + i, width) for i, kind in enumerate(kinds)]


def names_of(layout):
    return [f"{i}.{NAMES.get(kind, kind)}" for i, kind in enumerate(LAYOUTS[layout].split())]


def expected(layout):
    return [ROLES.get(kind, "weight") for kind in LAYOUTS[layout].split()]


def roles_in(path, *options):
    tensors = fx_json("model", "inspect", "--json", path, *options)["tensors"]
    return {tensor["name"]: tensor["role"] for tensor in tensors}


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_place_says_what_names_say(layout, seed):
    arrays = arrays_of(layout, seed)
    np.savez("named.npz", **dict(zip(names_of(layout), arrays, strict=True)))
    np.savez("numbered.npz", *arrays)
    assert list(roles_in("named.npz").values()) == expected(layout)
    assert list(roles_in("numbered.npz").values()) == expected(layout)


@pytest.mark.parametrize("counter", [np.float32([7]), np.float64(7.5)], ids=["openfl", "flower"])
def test_a_counter_may_have_become_a_float(counter):
    np.savez("m.npz", *(counter if x.ndim == 0 else x for x in arrays_of("resnet", 1)))
    assert list(roles_in("m.npz").values()) == expected("resnet")


@pytest.mark.parametrize("name", ["arr_{}", "{:03}", "norm/vars/{}"])
def test_place_goes_by_number_and_not_by_order_in_the_file(name):
    tensors = {name.format(i): x for i, x in enumerate(arrays_of("keras", 1))}
    write_safetensors("m.safetensors", dict(sorted(tensors.items(), reverse=True)))
    assert roles_in("m.safetensors") == dict(zip(tensors, expected("keras"), strict=True))


def test_inspect_needs_no_key_and_no_sound_values():
    np.savez("m.npz", *arrays_of("resnet", 1), *arrays_of("keras", 1))
    new_key("k")
    secret = ("--pipeline", "encrypted", "--key-file", "k")
    fx("model", "pack", "-i", "m.npz", "-o", "m.pbuf", *secret)
    assert list(roles_in("m.pbuf").values()) == expected("resnet") + ["weight"] * 13
    with_key = roles_in("m.pbuf", "--stats", "--key-file", "k")
    assert list(with_key.values()) == expected("resnet") + expected("keras")

    variance = arrays_of("keras", 1)[5].tobytes()
    Path("m.npz").write_bytes(Path("m.npz").read_bytes().replace(variance, variance[::-1]))
    assert list(roles_in("m.npz").values())[:20] == expected("resnet")


def test_only_a_terminal_gets_the_column():
    np.savez("m.npz", *arrays_of("resnet", 1))
    assert "statistic" in str(fx_on_terminal("model", "inspect", "m.npz"))
    assert "statistic" not in fx("model", "inspect", "m.npz").stdout


@pytest.mark.parametrize("layout", ["resnet", "keras", "layer norm"])
def test_numbered_statistics_stay_exact(layout):
    arrays = arrays_of(layout, 1, width=2048)
    np.savez("m.npz", *arrays)
    fx("model", "pack", "-i", "m.npz", "-o", "m.pbuf", "--pipeline", "quantize:bits=4")
    got = load("m.pbuf")
    is_exact = [np.array_equal(x, got[f"arr_{i}"]) for i, x in enumerate(arrays)]
    assert is_exact == [role != "weight" for role in expected(layout)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_numbered_arrays_get_the_same_round(layout):
    def two_rounds(kind, names):
        for seed in range(4):
            np.savez(f"{kind}{seed}.npz", **dict(zip(names, arrays_of(layout, seed), strict=True)))
        # These share no start, so they must be kept.
        sites, base = [f"{kind}{seed}.npz" for seed in (1, 2, 3)], f"{kind}0.npz"
        step = ("--clip", "1", "--optimizer", "sgd", "--server-lr", "3", "--state", kind)
        for output in f"{kind}-first.npz", f"{kind}-second.npz":
            options = ("--base", base, *step, "-o", output, "--json", "--bad-sites", "keep")
            report = fx_json("model", "aggregate", *sites, *options)
            base = output
        norms = [site["norm"] for site in report["sites"]]
        return norms, [np.load(base)[name].tobytes() for name in names]

    names = names_of(layout)
    numbers = [f"arr_{i}" for i in range(len(names))]
    assert two_rounds("numbered", numbers) == two_rounds("named", names)
