"""What an exact difference costs, in bytes beyond those of a model that did not change."""

import numpy as np
import pytest

from support import CHUNK, as_base, assert_identical, gaussian, load, pack


def cost(old, new, spec="zstd"):
    base = as_base({"w": old})
    unchanged = pack({"w": old}, spec, *base).stat().st_size
    packed = pack({"w": new}, spec, *base)
    assert_identical(load(packed, *base), {"w": new})
    return packed.stat().st_size - unchanged


def trained(count):
    old = gaussian(count)
    return old, old + gaussian(count, seed=1) / 100


def without_low_half(values):
    return (values.view("u4") & 0xFFFF0000).view("f4")


def ideal(old, new):
    """The entropy of the lengths of the changes, and all their other bits, in bytes."""
    signed = f"i{old.itemsize}"
    ranks = [np.copysign(abs(w).view(signed).astype("f8"), w) for w in (old, new)]
    lengths = np.frexp(ranks[1] - ranks[0])[1]
    counts = np.unique(lengths, return_counts=True)[1]
    return (lengths.sum() - (counts * np.log2(counts / old.size)).sum()) / 8


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_small_update_is_near_its_entropy(dtype):
    old, new = ((w.astype("f8") / 3).astype(dtype) for w in trained(CHUNK + 9))
    assert cost(old, new) < 1.005 * ideal(old, new)


def test_low_bits_that_no_value_uses_are_free():
    old, new = trained(CHUNK)
    widened = cost(without_low_half(old), without_low_half(new))
    assert widened < ideal(old, new) - 1.8 * CHUNK


@pytest.mark.parametrize("spec", ["zstd", "quantize"])
def test_a_tiny_tensor(spec):
    old = 1 + abs(gaussian(16))
    new = (old.view("i4") + np.arange(-128, 128, 16, dtype="i4")).view("f4")
    assert cost(old, new, spec) <= 16 + 16


def test_few_values_changed():
    old, new = trained(CHUNK)
    chosen = np.random.default_rng(0).random(CHUNK) < 0.001
    assert cost(old, np.where(chosen, new, old)) < 6.5 * chosen.sum()


def test_few_rows_changed():
    old, new = trained(CHUNK)
    chosen = np.arange(CHUNK) // 128 % 10 == 0
    assert cost(old, np.where(chosen, new, old)) < 1.05 * ideal(old[chosen], new[chosen])


@pytest.mark.parametrize(("count", "most"), [(1, 12), (CHUNK, 150)])
def test_counters(count, most):
    old = np.random.default_rng(0).integers(1 << 40, size=count)
    assert cost(old, old + 30) <= most


@pytest.mark.parametrize("new", [gaussian(CHUNK, seed=1), np.zeros(CHUNK, "f4")])
def test_an_unrelated_base_does_no_harm(new):
    assert cost(gaussian(CHUNK), new) <= pack({"w": new}, "zstd").stat().st_size
