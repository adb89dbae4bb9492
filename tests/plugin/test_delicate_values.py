"""Tensors that are not weights, which the plug-in must tell without their names."""

import numpy as np
import pytest

from fx_pipelines import InputError, QuantizePipeline, ZstdPipeline
from support import gaussian, snr_db

SETTINGS = [{}, {"bits": 4}, {"bits": 4, "unbiased": True}, {"max_error": 0.01}, {"narrow": True}]
OFFSET = 1e9 + np.random.default_rng(0).standard_normal(4096)


def through(pipeline, values):
    return pipeline.backward(*pipeline.forward(values))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_a_variance_keeps_its_relative_precision(settings, dtype):
    values = (10 ** np.random.default_rng(0).uniform(-12, 2, 2048)).astype(dtype)
    np.testing.assert_allclose(through(QuantizePipeline(**settings), values), values, rtol=0.01)


@pytest.mark.parametrize("level", [-1e4, -1e9, np.finfo("f4").min])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_mask_stays_exact_and_spares_the_rest(level, dtype):
    values = gaussian(16384).astype(dtype)
    values[::4] = level
    got, rest = through(QuantizePipeline(), values), values != level
    assert np.array_equal(got[~rest], values[~rest])
    assert snr_db(values[rest], got[rest]) > 40


def test_an_offset_keeps_its_deviation():
    assert np.abs(through(QuantizePipeline(bits=16), OFFSET) - OFFSET).max() < 0.01


@pytest.mark.parametrize("kind", [ZstdPipeline, QuantizePipeline])
def test_narrow_refuses_an_overflow(kind):
    with pytest.raises(InputError, match="would become infinite as float32"):
        kind(narrow=True).forward(np.array([1, 1e300]))


@pytest.mark.parametrize("values", [OFFSET, np.array([1e-300, 2e-300])], ids=["offset", "tiny"])
def test_narrow_warns_when_it_erases_differences(values):
    with pytest.warns(UserWarning, match="erases the differences"):
        ZstdPipeline(narrow=True).forward(values)


def test_narrow_rounds_in_silence(recwarn):
    for values in (np.linspace(-1, 1, 77), np.array(0.87), np.array([0.1, 0.1, -np.inf])):
        assert np.array_equal(through(ZstdPipeline(narrow=True), values), values.astype("f4"))
    assert not recwarn.list
