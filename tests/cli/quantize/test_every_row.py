"""No row or column falls more than 18 dB under what `bits` promises."""

import numpy as np
import pytest

from support import CHUNK, as_base, assert_same_on_any_machine, gaussian, load, pack, proto, snr_db
from support.decoder import Envelope
from support.decoder.quantize import quantize_decode

# Each shape, and the axes along which every slice has the promise.
SHAPES = {
    (300, 500): (0, 1),
    (3, CHUNK + 999): (0, 1),
    (9000, 3): (0, 1),
    (2, 700): (0, 1),
    (40, 33): (0, 1),
    (48, 32, 3, 3): (0, 1),
    (32, 8, 7, 7): (0, 1),
    (3, 3, 32, 48): (2, 3),
    (1, 90, 100): (1, 2),
}


def uneven(random, shape):
    values = random.standard_normal(shape)
    for axis in SHAPES[shape]:
        lines = [size if i == axis else 1 for i, size in enumerate(shape)]
        is_small = random.random(lines) < random.choice([0, 0.02, 0.1, 0.5, 0.9])
        octaves = random.choice([3, 7, 10, 30]) * random.uniform(0.7, 1, lines)
        values *= 2 ** -(is_small * octaves) * (random.random(lines) > 0.02)
    return values


def assert_promise(want, got, bits, axes):
    want, error = want.astype("f8"), got.astype("f8") - want
    for axis in axes:
        others = tuple(i for i in range(want.ndim) if i != axis)
        signal, noise = (want**2).sum(others), (error**2).sum(others)
        assert np.all(signal >= noise * 10 ** ((6.02 * bits - 20) / 10)), (want.shape, axis)


@pytest.mark.parametrize("setting", ["", ",unbiased", ",trellis"])
@pytest.mark.parametrize("bits", [3.5, 4.5, 8, 12])
def test_every_row_and_column_keeps_the_promise(bits, setting):
    random = np.random.default_rng([int(2 * bits), len(setting)])
    model = {
        str(shape): uneven(random, shape).astype(random.choice(["f2", "f4", "f8"]))
        for shape in SHAPES
    }
    got = load(pack(model, f"quantize:bits={bits}{setting}"))
    for name, values in model.items():
        assert_promise(values, got[name], bits, SHAPES[values.shape])


@pytest.mark.parametrize("bits", [4, 8])
def test_so_does_every_line_of_an_update(bits):
    random = np.random.default_rng(bits)
    old = {str(shape): gaussian(*shape) for shape in SHAPES}
    new = {
        name: (w + uneven(random, w.shape) * 10 ** random.uniform(-5, -1)).astype("f4")
        for name, w in old.items()
    }
    base = as_base(old)
    got = load(pack(new, f"quantize:bits={bits}", *base), *base)
    for name, w in old.items():
        start = w.astype("f8")
        assert_promise(new[name] - start, got[name] - start, bits, SHAPES[w.shape])


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("ratio", [100, 1000, 1e6])
def test_a_lone_tensor_pays_for_its_small_rows_within_its_size(share, ratio):
    values = gaussian(512, 256)
    values[: int(512 * share)] /= ratio
    packed = pack({"w": values}, "quantize")
    assert_promise(values, load(packed)["w"], 8, (0, 1))
    assert packed.stat().st_size <= 1.005 * values.size


def test_a_very_wide_tensor_pays_only_for_columns_that_are_small():
    values = gaussian(16, 70_000)
    packed = pack({"w": values}, "quantize")
    assert snr_db(values, load(packed)["w"]) > 46
    assert packed.stat().st_size <= 1.005 * values.size
    values[:, ::50] /= 1000
    assert_same_on_any_machine({"w": values}, "quantize")
    assert_promise(values, load("packed.pbuf")["w"], 8, (0, 1))


def test_a_column_that_is_nearly_constant_keeps_its_deviations():
    values = gaussian(1000, 300)
    values[:, 7] = 0.1 + values[:, 7] / 50
    error = load(pack({"w": values}, "quantize:bits=4.5"))["w"] - values
    assert error[:, 7].std() < values[:, 7].std() / 2


def first_chunk(packed):
    return Envelope(proto.read(packed).tensors[0]).chunks[0]


def test_even_rows_and_low_rates_are_not_lifted():
    values = gaussian(64, 64)
    assert first_chunk(pack({"w": values}, "quantize"))[0] == 3
    values[::9] /= 1000
    assert first_chunk(pack({"w": values}, "quantize:bits=3"))[0] == 3


@pytest.mark.parametrize("spec", ["quantize", "quantize:unbiased", "quantize:trellis"])
def test_lifts_are_stored_as_the_manual_says(spec):
    values = gaussian(70, 61)
    values[::9] /= 1000
    values[:, ::7] /= 300
    values[5] = 0
    packed = pack({"w": values}, spec)
    chunk = first_chunk(packed)
    assert chunk[0] == 7
    assert quantize_decode(chunk, values.dtype, values.size, None) == load(packed)["w"].tobytes()
    assert_same_on_any_machine({"w": values}, spec)
