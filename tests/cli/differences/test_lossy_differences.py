"""quantize against a base: the error is a share of the update, not of the weights."""

import numpy as np
import pytest

from support import CHUNK, as_base, gaussian, load, pack, snr_db


def through(old, new, spec):
    base = as_base(old)
    packed = pack(new, spec, *base)
    return load(packed, *base), packed.stat().st_size


@pytest.mark.parametrize(("bits", "snr"), [(0.05, 0.15), (0.25, 1), (1, 4.4), (4, 22.2)])
@pytest.mark.parametrize(("dtype", "offset"), [("f4", 0), ("f8", 0), ("f8", 1e6)])
def test_the_update_keeps_its_precision(dtype, offset, bits, snr):
    old = gaussian(CHUNK // 256, 1024).astype(dtype) + offset
    new = old + gaussian(CHUNK // 256, 1024, seed=1) / 1000
    got, size = through({"w": old}, {"w": new}, f"quantize:bits={bits}")
    assert 8 * (size - 100) <= 1.005 * bits * new.size
    assert snr_db(new - old, got["w"] - old) >= snr


@pytest.mark.parametrize("spec", ["max_error=1e-4", "max_error=1e-4,unbiased"])
def test_max_error_bounds_the_final_value(spec):
    old = {dtype: gaussian(9000).astype(dtype) for dtype in ("f2", "f4", "f8")}
    new = {dtype: (w + gaussian(9000, seed=1) / 9).astype(dtype) for dtype, w in old.items()}
    for name, got in through(old, new, f"quantize:{spec}")[0].items():
        assert np.abs(got.astype("f8") - new[name]).max() <= 1e-4


@pytest.mark.parametrize("spec", ["quantize:bits=4", "quantize:bits=4,unbiased"])
@pytest.mark.parametrize("fill", [-np.inf, np.nan, -1e9, np.finfo("f4").min])
def test_a_mask_stays_exact_even_where_it_moves(fill, spec):
    weights, place = gaussian(30_000), np.arange(30_000)
    old = np.where(place < 10_000, fill, weights).astype("f4")
    masked = (place >= 100) & (place < 10_100)
    new = np.where(masked, fill, weights + gaussian(30_000, seed=1) / 100).astype("f4")
    got = through({"w": old}, {"w": new}, spec)[0]["w"]
    np.testing.assert_array_equal(got[:10_100], new[:10_100])
    assert snr_db(new[10_100:] - old[10_100:], got[10_100:] - old[10_100:]) > 18


def test_a_variance_that_falls_stays_positive():
    old = gaussian(4096) ** 2
    new = old * np.random.default_rng(0).lognormal(-1, 2, 4096).astype("f4")
    got = through({"w": old}, {"w": new}, "quantize:bits=0.25")[0]["w"]
    np.testing.assert_allclose(got, new, rtol=0.005)


@pytest.mark.parametrize("old_head", [{}, {"head": gaussian(10, 200)}])
@pytest.mark.parametrize("others", [{}, {"w": gaussian(2000, seed=1)}])
def test_a_new_tensor_gets_eight_bits_at_the_rate_of_an_update(old_head, others):
    new = {"head": gaussian(200, 200), **others}
    got, size = through({"w": gaussian(2000), **old_head}, new, "quantize:bits=0.5")
    assert snr_db(new["head"], got["head"]) > 45
    assert size < 41_000


def test_the_trellis_is_the_default_for_a_difference():
    old = gaussian(CHUNK)
    new = old + gaussian(CHUNK, seed=1) / 1000
    default, on, off = (
        through({"w": old}, {"w": new}, f"quantize:bits=2{setting}")[0]["w"]
        for setting in ("", ",trellis=true", ",trellis=false")
    )
    np.testing.assert_array_equal(default, on)
    assert snr_db(new - old, on - old) > snr_db(new - old, off - old) + 0.9
