"""What Flower's messages send as a difference. Empty modules stand in for Flower's."""

import importlib
import sys
from types import ModuleType

import numpy as np
import pytest

from support import gaussian

OLD = {"w": gaussian(5000), "mask": np.float16([-np.inf, 0]), "steps": np.array([3])}


@pytest.fixture
def is_update(monkeypatch):
    for name in "flwr.app", "flwr.common.serde", "flwr.proto.recorddict_pb2":
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
    yield importlib.import_module("fx_pipelines._flower_parcel").is_update
    del sys.modules["fx_pipelines._flower_parcel"]


@pytest.mark.parametrize(
    ("weights", "answer"),
    [
        (OLD["w"], True),
        (OLD["w"].astype(np.float64) * 1.1, True),
        (OLD["w"] * 0.01, False),
        (OLD["w"] + 100, False),
        (OLD["w"][::-1], False),
        (OLD["w"] * np.nan, False),
    ],
    ids=["same", "trained", "gradient", "masked", "another", "diverged"],
)
def test_only_a_small_change_is_an_update(is_update, weights, answer):
    assert is_update({"steps": np.array([10**9]), "mask": OLD["mask"], "w": weights}, OLD) is answer
