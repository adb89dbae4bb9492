"""The sizes and errors that fx-performance(7) promises. All count the whole file."""

import numpy as np
import pytest

from support import (
    CHUNK,
    assert_identical,
    bits_each,
    gaussian,
    load,
    pack,
    snr_db,
    zstd,
)
from support.decoder.casts import bfloat16

COUNT = 8 * CHUNK
RANDOM = np.random.default_rng(5)


@pytest.mark.parametrize(
    ("values", "percent"), [(gaussian(COUNT), 83.0), (bfloat16(gaussian(COUNT)), 66.2)]
)
def test_zstd_on_weights(values, percent):
    assert 100 * pack({"w": values}, "zstd").stat().st_size / values.nbytes <= percent


REGULAR = {
    "half zeros": gaussian(COUNT) * (RANDOM.random(COUNT) < 0.5),
    "90% zeros": np.where(RANDOM.random(COUNT) < 0.9, np.float32(0), gaussian(COUNT)),
    "99.9% zeros": np.where(RANDOM.random(COUNT) < 0.999, np.float32(0), gaussian(COUNT)),
    "zero rows": gaussian(1024, 1024) * (RANDOM.random((1024, 1)) < 0.2),
    "few values": RANDOM.choice(gaussian(6), COUNT),
    "each value four times": np.repeat(gaussian(COUNT // 4), 4),
    "each row twice": np.repeat(gaussian(128, 4096), 2, axis=0),
    "counter": np.arange(COUNT),
    "mask": np.tril(np.ones((1024, 1024), bool)),
}
REGULAR |= {
    f"{name}, widened": REGULAR[name].astype("f2").astype("f4")
    for name in ("half zeros", "few values", "each row twice")
}
REGULAR["widened"] = gaussian(COUNT).astype("f2").astype("f4")


@pytest.mark.parametrize("name", REGULAR)
def test_zstd_is_no_larger_than_the_zstd_library(name):
    tensors = {"w": REGULAR[name]}
    packed = pack(tensors, "zstd")
    # Each chunk starts afresh, which shows only where next to nothing is left.
    peer = len(zstd.compress(REGULAR[name].tobytes(), 3))
    assert packed.stat().st_size <= 1.01 * peer + 128 * COUNT // CHUNK
    assert_identical(load(packed), tensors)


@pytest.mark.parametrize("period", [1, 7, 1000])
def test_zstd_stores_a_pattern_once_in_each_chunk(period):
    packed = pack({"w": np.resize(gaussian(period), COUNT)}, "zstd")
    assert packed.stat().st_size <= COUNT // CHUNK * (4 * period + 100) + 100


@pytest.mark.parametrize(("bits", "snr"), [(1, 4.3), (2, 10.2), (4, 22.3), (8, 46.3), (12, 70.3)])
def test_quantize_on_gaussian_values(bits, snr):
    values = gaussian(COUNT)
    packed = pack({"w": values}, f"quantize:bits={bits}")
    assert 0.98 * bits <= bits_each(packed, values) <= 1.005 * bits
    assert snr_db(values, load(packed)["w"]) >= snr


def with_outliers():
    values = gaussian(CHUNK)
    values[::1009] *= np.geomspace(10, 1e3, values[::1009].size, dtype="f4")
    return values


@pytest.mark.parametrize("bits", [1, 4, 12])
@pytest.mark.parametrize(
    "values", [gaussian(CHUNK), RANDOM.standard_t(3, CHUNK).astype("f4"), with_outliers()]
)
def test_quantize_stays_near_the_entropy(values, bits):
    packed = pack({"w": values}, f"quantize:bits={bits}")
    shares = np.unique(load(packed)["w"], return_counts=True)[1] / values.size
    # A sample's entropy is under its source's, by this much at 12 bits.
    slack = 0.06 if bits < 12 else 0.2
    assert bits_each(packed, values) <= -np.sum(shares * np.log2(shares)) + slack


def test_signs_go_just_over_their_size_rather_than_become_zero():
    values = np.sign(gaussian(CHUNK))
    packed = pack({"w": values}, "quantize:bits=1")
    assert bits_each(packed, values) < 1.03
    np.testing.assert_allclose(load(packed)["w"], values, atol=0.01)


def test_unbiased_errors_average_out():
    values = gaussian(20_000)
    decoded = [
        load(pack({"w": values}, f"quantize:bits=3,unbiased,seed={seed}"))["w"]
        for seed in range(64)
    ]
    assert snr_db(values, np.mean(decoded, axis=0)) >= snr_db(values, decoded[0]) + 17
