"""A real round of training, stored against the one before it."""

from pathlib import Path

import pytest

from support import as_base, assert_identical, fx, load, pack, read_safetensors, snr_db
from support.corpus import MODELS

ROUNDS = MODELS / "rounds"


@pytest.mark.parametrize(("dtype", "share"), [("float32", 0.68), ("bfloat16", 0.385)])
def test_a_round_given_the_last(dtype, share):
    old, new, packed = Path("11.safetensors"), Path("12.safetensors"), Path("step.pbuf")
    for path in (old, new):
        fx("model", "save", "-i", ROUNDS / f"round-{path}", "-o", path, "--dtype", dtype)
    fx("model", "pack", "-i", new, "--base", old, "-o", packed, "--pipeline", "zstd")
    assert packed.stat().st_size <= share * new.stat().st_size
    assert_identical(load(packed, "--base", old), read_safetensors(new))


PLAIN = [(0.56, 5.6), (1.38, 11.4), (2.94, 22)]
NNC = [(0.56, 6.2), (1.38, 12.2), (2.94, 23)]  # What the ISO codec reaches.


@pytest.mark.parametrize(
    ("trellis", "bits", "snr"), [("false", *at) for at in PLAIN] + [("true", *at) for at in NNC]
)
def test_the_update_of_the_largest_layer(trellis, bits, snr):
    old, new = (read_safetensors(ROUNDS / f"round-{n}.safetensors")["fc1.weight"] for n in (11, 12))
    base = as_base({"fc1.weight": old})
    packed = pack({"fc1.weight": new}, f"quantize:bits={bits},trellis={trellis}", *base)
    assert 8 * packed.stat().st_size <= 1.005 * bits * new.size
    assert snr_db(new - old, load(packed, *base)["fc1.weight"] - old) >= snr
