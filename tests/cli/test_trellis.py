"""quantize:trellis=true has less error at the same size, and keeps quantize's other promises."""

import numpy as np
import pytest

from support import fx, gaussian, load, pack, refused, snr_db, write_safetensors


@pytest.mark.parametrize("bits, least_snr", [(2, 10.95), (4, 23.3), (8, 47.2)])
def test_gaussian_values(bits, least_snr):
    values = gaussian(1 << 18)
    packed = pack({"w": values}, f"quantize:bits={bits},trellis=true")
    assert packed.stat().st_size * 8 <= bits * values.size * 1.001
    assert snr_db(values, load(packed)["w"]) >= least_snr


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_zeros_and_what_is_not_finite_stay_exact(dtype):
    values = gaussian(50_003).astype(dtype)
    values[::3], values[5::1000], values[-1] = 0, np.nan, -np.inf
    got = load(pack({"w": values}, "quantize:bits=4,trellis=true"))["w"]
    plain = load(pack({"w": values}, "quantize:bits=4"))["w"]
    special = (values == 0) | ~np.isfinite(values)
    assert np.array_equal(got[special], values[special], equal_nan=True)
    assert snr_db(values[~special], got[~special]) >= snr_db(values[~special], plain[~special])


def test_threads_and_cpu_do_not_change_the_bytes():
    rows = 2 ** np.random.default_rng(0).standard_normal((301, 1), np.float32)
    write_safetensors("in.safetensors", {"w": gaussian(301, 701) * rows})
    command = "model pack -i in.safetensors -o - --pipeline quantize:bits=2,trellis=true".split()
    fastest = fx(*command, "--threads", 3, encoding=None).stdout
    assert fx(*command, "--threads", 1, env={"FX_CPU": "portable"}, encoding=None).stdout == fastest


@pytest.mark.parametrize("other", ["max_error=0.1", "unbiased=true"])
def test_settings_that_it_cannot_honour_are_refused(other):
    write_safetensors("in.safetensors", {"w": gaussian(9)})
    command = "model pack -i in.safetensors -o x.pbuf --pipeline".split()
    refused(*command, f"quantize:trellis=true,{other}", saying="'trellis' and", status=2)
