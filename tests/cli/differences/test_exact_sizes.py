"""An exact difference finds what there is to gain from its base, and loses nothing to a bad one."""

import numpy as np
import pytest

from support import CHUNK, as_base, assert_identical, dtype_named, gaussian, load, pack, proto
from support.decoder import Compact, decode
from support.decoder.casts import cast

BF16 = dtype_named("BF16")


def stored_chunk(before, after, spec="zstd"):
    options = as_base({"w": before})
    path = pack({"w": after}, spec, *options)
    assert_identical(load(path, *options), {"w": after})
    assert_identical(decode(path, None, base={"w": before}), {"w": after})
    (part,) = Compact(proto.read(path).tensors).parts
    return part.chunks[0]


@pytest.mark.parametrize("cpu", ["", "portable"])
@pytest.mark.parametrize("names", ["F16", "BF16", "F32", "BF16 F32"])
def test_floats_are_coded_by_their_exponent(names, cpu, monkeypatch):
    monkeypatch.setenv("FX_CPU", cpu)
    before = gaussian(9001)
    after = before + gaussian(9001, seed=1) / 50
    before[:6] = [0, -0.0, np.inf, np.nan, 1e-40, -6e4]
    after[:8] = [-0.0, 1, np.nan, -np.inf, 0, 6e4, np.inf, 0]
    for name in names.split():
        before, after = (cast(values, dtype_named(name)) for values in (before, after))
    assert stored_chunk(before, after)[0] == 7


def test_a_hundredth_of_bfloat16_values_changed():
    weights = gaussian(CHUNK)
    before, after = cast(weights, BF16), cast(weights + gaussian(CHUNK, seed=1) / 82_000, BF16)
    assert 0.0095 < np.mean(before.view("u2") != after.view("u2")) < 0.0105
    assert 8 * len(stored_chunk(before, after)) / CHUNK <= 0.08


def test_the_places_of_whole_rows_cost_nothing():
    before = gaussian(128, 256)
    after = before.copy()
    after[::16] += gaussian(8, 256, seed=1) / 50
    assert len(stored_chunk(before, after)) < 0.9 * after[::16].nbytes


@pytest.mark.parametrize("signs", [np.positive, np.abs])
@pytest.mark.parametrize("name", ["BF16", "F32", "F64"])
def test_an_unrelated_base_is_ignored(name, signs):
    before, after = (cast(signs(gaussian(20_000, seed=seed)), dtype_named(name)) for seed in (1, 2))
    assert stored_chunk(before, after)[0] == 2
