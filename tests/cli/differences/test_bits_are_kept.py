"""A difference keeps to `bits` whatever its base is like, or says why not."""

import numpy as np
import pytest

from support import as_base, dtype_named, fx, gaussian, load, pack, snr_db, write_safetensors

COUNT = 100_000


def noise(scale, seed=1):
    return np.random.default_rng(seed).normal(0, scale, COUNT)


def levels_and_dust(seed=0):
    r = np.random.default_rng(seed)
    return r.choice([-1, 0, 1], COUNT, p=[0.1, 0.8, 0.1]) * 0.005 + 1e-10 * r.integers(0, 2, COUNT)


def as_bfloat16(values):
    return ((values.astype("f4").view("u4") + 0x8000) >> 16).astype("u2").view(dtype_named("BF16"))


def through(old, new, bits):
    base = as_base(old)
    packed = pack(new, f"quantize:bits={bits}", *base)
    rate = 8 * packed.stat().st_size / sum(values.size for values in new.values())
    return load(packed, *base), rate


KINDS = {
    "zeros": (np.zeros(COUNT), noise(0.007)),
    "dust": (levels_and_dust(), noise(0.007)),
    "large levels": (1000 * levels_and_dust(), noise(7)),
    "dust in the update": (np.zeros(COUNT), levels_and_dust()),
    "norm scales": (np.exp(noise(0.5, 2) - 1), noise(1e-3)),
    "outliers": (noise(0.02, 2) + 30 * (noise(1, 3) > 2.8), noise(1e-3)),
}


@pytest.mark.parametrize("bits", [0.25, 1])
@pytest.mark.parametrize("kind", KINDS)
def test_the_base_does_not_decide_the_size(kind, bits):
    old, update = (values.astype("f4") for values in KINDS[kind])
    got, rate = through({"w": old}, {"w": old + update}, bits)
    assert rate <= 1.03 * bits
    assert snr_db(update, got["w"] - old) > 3 * bits


@pytest.mark.parametrize("bits", [0.25, 0.5, 1, 2])
@pytest.mark.parametrize("scale", [3e-5, 1e-3])
def test_bfloat16_keeps_within_a_tenth(scale, bits):
    old = {"w": noise(0.02, 2), "level": np.sign(noise(1, 3)) * 0.02, "norm": np.exp(noise(0.3, 4))}
    new = {name: as_bfloat16(values + noise(scale)) for name, values in old.items()}
    assert through({name: as_bfloat16(v) for name, v in old.items()}, new, bits)[1] <= 1.1 * bits


@pytest.mark.parametrize("bits", [0.25, 1, 4])
def test_an_adapter_keeps_within_a_tenth(bits):
    name = "base_model.model.transformer.h.{}.attn.c_attn.lora_{}.weight"
    old = {name.format(i, "A"): gaussian(8, 768, seed=i) for i in range(6)}
    old |= {name.format(i, "B"): np.zeros((2304, 8), "f4") for i in range(6)}
    new = {name: w + gaussian(*w.shape, seed=9) / 50 for name, w in old.items()}
    assert through(old, new, bits)[1] == pytest.approx(bits, rel=0.1)


def test_a_mask_that_is_lifted_from_dust_leaves_exact_values():
    old = np.where(np.arange(COUNT) < 500, -1e9, levels_and_dust()).astype("f4")
    new = (levels_and_dust() + noise(0.007)).astype("f4")
    np.testing.assert_array_equal(through({"w": old}, {"w": new}, 1)[0]["w"][:500], new[:500])


@pytest.mark.parametrize("spread", [0.2, 1, 3])
@pytest.mark.parametrize("change", [0.002, 0.02, 0.3])
def test_a_variance_keeps_its_precision_however_slowly_it_moves(change, spread):
    old = np.exp(noise(spread, 2)[:4096]).astype("f4")
    new = old * np.exp(noise(change)[:4096]).astype("f4")
    np.testing.assert_allclose(through({"w": old}, {"w": new}, 0.25)[0]["w"], new, rtol=0.005)


@pytest.mark.parametrize("bits", [0.05, 1, 3])
def test_scales_near_zero_stay_on_their_side(bits):
    old = np.abs(0.3 + noise(0.15, 2)).astype("f4")
    new = np.abs(old + noise(1e-3)).astype("f4")
    np.testing.assert_allclose(through({"w": old}, {"w": new}, bits)[0]["w"], new, rtol=1 / 16)


def summary(old, new):
    source = write_safetensors("new.safetensors", new)
    command = ("model", "pack", "-i", source, "-o", "x.pbuf", "--force", *as_base(old))
    return fx(*command, "--pipeline", "quantize:bits=1").stdout


def test_the_summary_names_what_went_over():
    old = {"w": gaussian(COUNT), "v": gaussian(4096) ** 2, "a": gaussian(300), "b": gaussian(900)}
    new = {name: w * (1 + gaussian(w.size, seed=1)) for name, w in old.items()}
    said = summary(old, new)
    assert "bits a value, not 1: " in said
    assert "for 'b' and 1 other (exact, under min_size)" in said
    assert "for 'v' (kept precise, like variances)" in said
    assert "It takes" not in summary({"w": old["w"]}, {"w": new["w"]})
