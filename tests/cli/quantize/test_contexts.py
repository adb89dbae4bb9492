"""quantize on tensors whose rows and columns vary in scale, as trained ones do."""

import numpy as np
import pytest

from support import assert_same_on_any_machine, gaussian, load, pack, proto, snr_db


def scales(*shape):
    """They differ by about an octave."""
    return 2 ** np.random.default_rng(shape).standard_normal(shape, np.float32)


def scaled(rows, columns):
    return gaussian(rows, columns) * scales(rows, 1) * scales(1, columns)


def shuffled(values):
    return np.random.default_rng(0).permutation(values.ravel()).reshape(values.shape)


def through(values, spec):
    packed = pack({"w": values}, spec)
    return load(packed)["w"], packed.stat().st_size


def stage_version(packed):
    """It follows the dtype, position, total, label and stage id of a first tensor's head."""
    return proto.read(packed).tensors[0].data_bytes[1 + 4 + 4 + 16 + 1]


CASES = {
    "rows and columns": (lambda: scaled(500, 700), 2.5),
    "rows": (lambda: gaussian(500, 700) * scales(500, 1), 1.2),
    "columns": (lambda: gaussian(500, 700) * scales(1, 700), 1.2),
    "rows longer than a chunk": (lambda: gaussian(2, 200_000) * scales(100).repeat(2000), 1),
    "short rows": (lambda: gaussian(50_000, 3) * np.float32([1, 4, 16]), 1.2),
    "PyTorch's convolution": (lambda: scaled(128, 576).reshape(128, 64, 3, 3), 2.2),
    "Keras's convolution": (lambda: scaled(576, 128).reshape(3, 3, 64, 128), 2.2),
}


@pytest.mark.parametrize("case", CASES)
def test_scales_are_worth_decibels_at_the_same_size(case):
    make, gain = CASES[case]
    values = make()
    got, size = through(values, "quantize:bits=3")
    blind = snr_db(shuffled(values), through(shuffled(values), "quantize:bits=3")[0])
    assert 8 * (size - 100) <= 1.005 * 3 * values.size
    assert snr_db(values, got) >= blind + gain


@pytest.mark.parametrize(("bits", "gain"), [(0.05, 0), (0.25, 0.5), (1, 1.5), (8, 2.5)])
def test_they_gain_at_every_rate(bits, gain):
    values, spec = scaled(500, 700), f"quantize:bits={bits}"
    got, size = through(values, spec)
    blind = snr_db(shuffled(values), through(shuffled(values), spec)[0])
    assert 8 * (size - 100) <= 1.005 * bits * values.size
    assert snr_db(values, got) >= blind + gain


@pytest.mark.parametrize("spec", ["max_error=0.005", "max_error=0.005,unbiased"])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_under_max_error_they_save_bytes_and_keep_the_bound(dtype, spec):
    values = scaled(300, 700).astype(dtype)
    got, size = through(values, f"quantize:{spec}")
    assert np.abs(got.astype("f8") - values).max() <= 0.005
    assert size < 0.95 * through(shuffled(values), f"quantize:{spec}")[1]


def test_unbiased_does_not_lean_toward_zero():
    values = scaled(500, 700)
    error = through(values, "quantize:bits=1,unbiased")[0] - values
    assert abs(np.mean(error * np.sign(values))) < 4 * error.std() / values.size**0.5


def test_a_mask_costs_little_more_than_its_places():
    values = scaled(300, 700)
    values[:, ::4] = -np.inf
    got, size = through(values, "quantize:bits=2")
    np.testing.assert_array_equal(np.isneginf(got), np.isneginf(values))
    assert 8 * size < 2.5 * values.size


@pytest.mark.parametrize("bits", [0.1, 3])
def test_the_bytes_depend_on_neither_threads_nor_cpu(bits):
    model = {"w": scaled(500, 700), "small": scaled(40, 50)}
    assert_same_on_any_machine(model, f"quantize:bits={bits}")


@pytest.mark.parametrize("spec", ["quantize:bits=4", "zstd"])
def test_the_newest_version_is_written_whatever_it_gains(spec):
    assert stage_version(pack({"w": gaussian(500, 700)}, spec)) == 2
