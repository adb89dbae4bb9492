"""quantize:trellis=true has less error at the same size, and keeps quantize's other promises."""

import numpy as np
import pytest

from support import (
    assert_same_on_any_machine,
    gaussian,
    load,
    pack,
    refused,
    snr_db,
    write_safetensors,
)


@pytest.mark.parametrize("bits, least_snr", [(1, 5.1), (2, 11.3), (4, 23.3), (8, 47.2)])
def test_gaussian_values(bits, least_snr):
    values = gaussian(1 << 18)
    packed = pack({"w": values}, f"quantize:bits={bits},trellis=true")
    assert packed.stat().st_size * 8 <= bits * values.size * 1.001
    assert snr_db(values, load(packed)["w"]) >= least_snr


@pytest.mark.parametrize("bits", [2, 4])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_zeros_and_what_is_not_finite_stay_exact(dtype, bits):
    values = gaussian(50_003).astype(dtype)
    values[::3], values[5::1000], values[-1] = 0, np.nan, -np.inf
    got = load(pack({"w": values}, f"quantize:bits={bits},trellis=true"))["w"]
    plain = load(pack({"w": values}, f"quantize:bits={bits}"))["w"]
    special = (values == 0) | ~np.isfinite(values)
    assert np.array_equal(got[special], values[special], equal_nan=True)
    assert snr_db(values[~special], got[~special]) >= snr_db(values[~special], plain[~special])


def test_the_bytes_depend_on_neither_threads_nor_cpu():
    rows = 2 ** np.random.default_rng(0).standard_normal((301, 1), np.float32)
    assert_same_on_any_machine({"w": gaussian(301, 701) * rows}, "quantize:bits=2,trellis=true")


@pytest.mark.parametrize("other", ["max_error=0.1", "unbiased=true"])
def test_settings_that_it_cannot_honour_are_refused(other):
    write_safetensors("in.safetensors", {"w": gaussian(9)})
    command = "model pack -i in.safetensors -o x.pbuf --pipeline".split()
    refused(*command, f"quantize:trellis=true,{other}", saying="'trellis' and", status=2)
