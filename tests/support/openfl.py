"""How close a decoder must come to the right values of OpenFL's pipelines."""

import numpy as np

from support import assert_identical, read_safetensors

SPECS = [
    "kc",
    "kc:n_clusters=40",
    "stc",
    "skc",
    "skc:p_sparsity=0.5,n_clusters=3",
    "random-shift",
    "eden:dim_threshold=1",
]
SPECS += [f"eden:n_bits={bits}" for bits in range(1, 9)]


def expected(path):
    return read_safetensors(path.with_suffix(".expected.safetensors"))


def assert_close_enough(got, want, pipeline):
    if "eden" not in pipeline and "random-shift" not in pipeline:
        assert_identical(got, want)
        return
    assert sorted(got) == sorted(want)
    for name, array in want.items():
        allowed = 1e-5 * np.abs(array).max(initial=0) if "eden" in pipeline else 4e-6
        assert got[name].shape == array.shape
        assert np.abs(got[name].astype("f4") - array.astype("f4")).max(initial=0) <= allowed, name
