"""quantize spends `bits` as one budget over the whole model."""

import numpy as np
import pytest

from support import (
    CHUNK,
    as_base,
    assert_identical,
    assert_same_on_any_machine,
    bits_each,
    gaussian,
    joined,
    load,
    pack,
    snr_db,
)

SCALES = {"loud": 1, "soft": 0.25, "faint": 1e-4}
UNLIKE = {name: scale * gaussian(CHUNK, seed=len(name)) for name, scale in SCALES.items()}


@pytest.mark.parametrize("bits", [0.25, 1, 4, 12])
def test_the_size_is_met_whatever_the_scales(bits):
    packed = pack(UNLIKE, f"quantize:bits={bits}")
    assert 0.98 * bits <= bits_each(packed, joined(UNLIKE)) <= 1.005 * bits


def test_large_values_gain_and_a_small_scale_is_not_wiped_out():
    got = load(pack(UNLIKE, "quantize:bits=4"))
    # Each by itself would have 22.5 dB.
    assert snr_db(UNLIKE["loud"], got["loud"]) > 24
    assert snr_db(UNLIKE["faint"], got["faint"]) > 20.5


def test_a_small_tensor_gets_more_bits_even_at_a_small_scale():
    tensors = {"large": gaussian(4 * CHUNK), "small": gaussian(2048) / 1000}
    got = load(pack(tensors, "quantize:bits=1"))
    assert snr_db(tensors["small"], got["small"]) > 20
    assert snr_db(tensors["large"], got["large"]) > 4.3


def test_no_tensor_takes_everything():
    tensors = {"large": gaussian(CHUNK), "huge": gaussian(2048) * 1e9}
    got = load(pack(tensors, "quantize:bits=2"))
    assert 40 < snr_db(tensors["huge"], got["huge"]) < 48


def test_a_long_name_costs_its_tensor_no_precision():
    name, values = "n" * 200, gaussian(1024)
    got = load(pack({"large": gaussian(CHUNK), "a": values, name: values}, "quantize:bits=2"))
    assert np.array_equal(got["a"], got[name])


def test_a_sparse_tensor_stays_exact_among_others():
    sparse = gaussian(CHUNK) * (np.arange(CHUNK) % 16 == 0)
    got = load(pack({**UNLIKE, "sparse": sparse}, "quantize:bits=4"))
    assert np.array_equal(got["sparse"], sparse)


def test_an_update_gets_one_step_but_for_the_floor():
    old = {name: gaussian(CHUNK, seed=9) / 100 for name in [*UNLIKE, "frozen"]}
    new = {name: old[name] + UNLIKE.get(name, 0) for name in old}
    base = as_base(old)
    packed = pack(new, "quantize:bits=3", *base)
    assert 0.98 * 3 <= bits_each(packed, joined(UNLIKE)) <= 1.005 * 3
    got = load(packed, *base)
    errors = {name: np.std(got[name] - new[name]) for name in new}
    assert errors["soft"] == pytest.approx(errors["loud"], rel=0.1)
    assert errors["faint"] < 0.75 * np.std(UNLIKE["faint"])
    assert errors["frozen"] == 0


def test_values_that_no_sample_can_judge():
    tensors = {
        "zeros": np.zeros(CHUNK, "f4"),
        "nan": np.full(CHUNK, np.nan, "f4"),
        "extremes": np.resize(np.float32([3e38, -3e38, 1e-45, 0]), 4096),
    }
    assert_identical(load(pack(tensors, "quantize:bits=4")), tensors)


def test_the_bytes_depend_on_neither_threads_nor_cpu():
    assert_same_on_any_machine(UNLIKE, "quantize:bits=1")


def test_one_loud_chunk_of_a_long_update_gets_the_same_step():
    change = gaussian(34 * CHUNK)
    change[19 * CHUNK : 20 * CHUNK] *= 8
    old = {"long": gaussian(change.size, seed=9)}
    new = {"long": old["long"] + change}
    base = as_base(old)
    packed = pack(new, "quantize:bits=4", *base)
    assert 0.99 * 4 <= bits_each(packed, change) <= 4
    errors = (load(packed, *base)["long"] - new["long"]).reshape(34, CHUNK).std(axis=1)
    assert errors.max() < 1.3 * errors.min()
