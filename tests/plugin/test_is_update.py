"""What is sent as a difference, when nobody says whether a record is a model."""

import numpy as np
import pytest

from fx_pipelines import Snapshot
from support import gaussian

OLD = {"w": gaussian(5000), "mask": np.float16([-np.inf, 0]), "steps": np.array([3])}


@pytest.mark.parametrize(
    ("weights", "answer"),
    [
        (OLD["w"], True),
        (OLD["w"].astype(np.float64) * 1.1, True),
        (OLD["w"] * 0.01, False),
        (OLD["w"] + 100, False),
        (OLD["w"][::-1], False),
    ],
    ids=["same", "trained", "gradient", "masked", "another"],
)
def test_only_a_small_change_is_an_update(weights, answer):
    new = {"steps": np.array([10**9]), "mask": OLD["mask"], "w": weights}
    assert Snapshot(OLD).leads_to(new) is answer
