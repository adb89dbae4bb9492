"""A real round of training, quantized against the one before it."""

import os
from pathlib import Path

import pytest

from support import load, pack, read_safetensors, snr_db, write_safetensors

ROUNDS = Path(os.environ["FX_CORPUS"], "models/rounds")


@pytest.mark.parametrize(("bits", "snr"), [(0.56, 5.6), (1.38, 11.4), (2.94, 22)])
def test_the_update_of_the_largest_layer(bits, snr):
    old, new = (read_safetensors(ROUNDS / f"round-{n}.safetensors")["fc1.weight"] for n in (11, 12))
    base = ("--base", write_safetensors("old.safetensors", {"fc1.weight": old}))
    packed = pack({"fc1.weight": new}, f"quantize:bits={bits}", *base)
    assert 8 * packed.stat().st_size <= 1.005 * bits * new.size
    assert snr_db(new - old, load(packed, *base)["fc1.weight"] - old) >= snr
