"""The module refuses what the command refuses."""

import numpy as np
import pytest

from fx_pipelines import (
    EncryptedPipeline,
    InputError,
    Sender,
    ZstdPipeline,
    load_state,
    save_state,
)
from support import gaussian, new_key

WEIGHTS = gaussian(20_000)


def test_unbiased_at_one_bit_needs_a_residual():
    keeps, drops = (Sender("quantize:bits=1,unbiased", residual=r) for r in (True, False))
    keeps.base = drops.base = {"w": np.zeros_like(WEIGHTS)}
    keeps.send({"w": WEIGHTS}, 1)
    with pytest.raises(InputError, match="more noise"):
        drops.send({"w": WEIGHTS}, 1)
    assert not drops.base["w"].any()


def test_a_plain_pipeline_takes_nothing_that_is_encrypted(monkeypatch):
    monkeypatch.setenv("FX_KEY_FILE", str(new_key()))
    save_state("init.pbuf", {"w": WEIGHTS}, 0, "encrypted")
    with pytest.raises(InputError, match=r"'init\.pbuf'.*in the clear"):
        load_state("init.pbuf", "zstd")
    with pytest.raises(InputError, match="in the clear"):
        ZstdPipeline().backward(*EncryptedPipeline().forward(WEIGHTS))
