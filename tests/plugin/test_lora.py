"""LoRA's factors in Python's dicts are averaged as products."""

import numpy as np
import pytest

from fx_pipelines import average
from support import gaussian


@pytest.mark.parametrize(("rank", "kept"), [(None, 4), (6, 6), ("full", 12)])
def test_the_best_product_of_its_rank(rank, kept):
    sites = [
        {"q.lora_A": gaussian(4, 30, seed=i), "q.lora_B": gaussian(20, 4, seed=i + 3)}
        for i in range(3)
    ]
    model, report = average(sites, [1, 2, 3], rank=rank)
    exact = np.average([np.float64(x["q.lora_B"]) @ x["q.lora_A"] for x in sites], 0, [1, 2, 3])
    u, s, v = np.linalg.svd(exact)
    best = u[:, :kept] * s[:kept] @ v[:kept]
    assert np.linalg.norm(model["q.lora_B"] @ model["q.lora_A"] - best) < 1e-5 * s[0]
    assert f"LoRA: rank {kept}, which" in str(report)
    assert report.lora_rank == kept
    assert report.lora_lost == pytest.approx(np.linalg.norm(s[kept:]) / np.linalg.norm(s), abs=1e-6)
