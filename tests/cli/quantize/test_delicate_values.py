"""quantize must not ruin what is not a weight. No tensor here has a name that gives it away."""

import numpy as np
import pytest

from support import CHUNK, assert_identical, fx, gaussian, load, pack, snr_db, write_safetensors

SPECS = ["quantize", "quantize:bits=1", "quantize:bits=4,unbiased", "quantize:max_error=0.01"]


def random():
    return np.random.default_rng(3)


def packed_quietly(tensors, spec):
    source = write_safetensors("source.safetensors", tensors)
    command = ["model", "pack", "-i", source, "-o", "x.pbuf", "--pipeline", spec, "--force"]
    assert fx(*command).stderr == ""
    return load("x.pbuf")


@pytest.mark.parametrize("spec", SPECS)
def test_values_of_one_sign_keep_their_relative_precision(spec):
    variance = random().lognormal(-1, 1.5, 2048)
    tensors = {
        "variance": variance.astype("f4"),
        "half": variance.astype("f2"),
        "double": variance * 1e-60,
        "negative": -variance.astype("f4"),
        "mild": random().uniform(0.2, 3, 2048).astype("f4"),
        "moment": (10 ** random().uniform(-44, 38.5, (3, CHUNK // 2))).astype("f4"),
        "a few below zero": np.append(variance, [-1e-9, -1]).astype("f4"),
        "with zeros": (variance * (variance > 0.3)).astype("f4"),
    }
    for name, got in packed_quietly(tensors, spec).items():
        np.testing.assert_allclose(got.astype("f8"), tensors[name], rtol=0.005, err_msg=name)


@pytest.mark.parametrize("spec", SPECS)
def test_means_of_channels_with_their_own_scales_keep_their_relative_precision(spec):
    means = gaussian(2048) * random().lognormal(0, 1, 2048).astype("f4")
    np.testing.assert_allclose(packed_quietly({"w": means}, spec)["w"], means, rtol=0.005)


def test_small_weights_with_long_tails_keep_to_their_size():
    weights = random().laplace(size=(64, 64)).astype("f4")
    assert 8 * pack({"w": weights}, "quantize:bits=4").stat().st_size <= 4.1 * weights.size


def test_relative_precision_is_much_smaller_than_exact():
    moment = {"w": gaussian(CHUNK) ** 2}
    assert 8 * pack(moment, "quantize:bits=4").stat().st_size < 12 * CHUNK


@pytest.mark.parametrize("name", ["bn.running_mean", "bn.running_var", "bn/moving_mean:0"])
def test_statistics_stay_exact_by_name(name):
    assert_identical(packed_quietly({name: gaussian(2048)}, "quantize"), {name: gaussian(2048)})


@pytest.mark.parametrize(("bits", "snr"), [(4, 19), (8, 42), (16, 80)])
@pytest.mark.parametrize("share", [0.0002, 0.05, 0.5, 0.95])
def test_a_mask_stays_exact_and_spares_the_rest(share, bits, snr):
    masked = random().random(40_000) < share
    fills = {"f4": [-100, -1e4, 1e9, np.finfo("f4").min], "f8": [-1e4, -1e300], "f2": [-65504]}
    tensors = {
        f"{dtype} {fill}": np.where(masked, fill, 20 * gaussian(40_000).astype("f8")).astype(dtype)
        for dtype in fills
        for fill in fills[dtype]
    }
    tensors["added"] = 20 * gaussian(40_000) - np.float32(1e4) * masked
    tensors["graded"] = 20 * gaussian(40_000) - masked * random().uniform(1e4, 1e7, 40_000)
    for name, got in packed_quietly(tensors, f"quantize:bits={bits}").items():
        want = tensors[name]
        assert np.array_equal(got[masked], want[masked]), name
        assert np.array_equal(got, want) or snr_db(want[~masked], got[~masked]) > snr, name


@pytest.mark.parametrize("spec", [*SPECS, "quantize:bits=16"])
def test_a_mask_alone_stays_exact(spec):
    mask = {"mask": np.float32(-1e9) * (random().random(5000) < 0.5)}
    np.testing.assert_array_equal(packed_quietly(mask, spec)["mask"], mask["mask"])


@pytest.mark.parametrize("bits", [4, 8, 16])
@pytest.mark.parametrize(("dtype", "offset"), [("f8", 1e9), ("f8", -1e6), ("f8", 1e4), ("f4", 1e6)])
def test_a_large_offset_keeps_the_deviation(dtype, offset, bits):
    values = (offset + random().standard_normal(4096)).astype(dtype)
    got = packed_quietly({"w": values}, f"quantize:bits={bits}")["w"].astype("f8")
    assert np.std(got - values) < 2 * 2.0**-bits * 1.5


@pytest.mark.parametrize(("dtype", "offset"), [("f8", 1e9), ("f8", -1e6), ("f4", 1e4)])
def test_zeros_beside_a_large_offset_do_not_erase_the_deviation(dtype, offset):
    values = (offset + random().standard_normal(4096)).astype(dtype)
    values[::3] = 0
    assert_identical(packed_quietly({"w": values}, "quantize"), {"w": values})


def test_dead_channels_do_not_make_the_live_ones_extreme():
    values = gaussian(100, 1000)
    values[::5] *= 1e-20
    assert 8 * pack({"w": values}, "quantize:bits=4").stat().st_size <= 4.02 * values.size


@pytest.mark.parametrize("spec", SPECS)
def test_whole_numbers_stay_exact(spec):
    tensors = {
        "indices": random().permutation(50_000).astype("f4"),
        "offsets": random().integers(-2000, 2000, (70, 70)).astype("f2"),
        "counts": random().integers(-(2**40), 2**40, 5000).astype("f8"),
        "mask": np.where(random().random(5000) < 0.1, np.nan, gaussian(5000) > 0).astype("f4"),
    }
    assert_identical(packed_quietly(tensors, spec), tensors)


@pytest.mark.parametrize("bits", [0.1, 0.25, 0.5, 1.5])
def test_a_coarse_grid_keeps_values_near_the_offset_that_they_share(bits):
    for offset in np.linspace(-2, 2, 8):
        scales = random().normal(offset, 0.005, 1024).astype("f4")
        error = load(pack({"w": scales}, f"quantize:bits={bits}"))["w"] - scales
        assert np.sqrt(np.mean(error**2)) < 1.25 * scales.std()
