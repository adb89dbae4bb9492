"""A pipeline packs exactly if the plan that builds it names fx's classes."""

import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from fx_pipelines import QuantizePipeline
from support import gaussian

OURS, STOCK = "fx_pipelines.openfl", "openfl.component"


class Plan:
    """As much of OpenFL's as a pipeline sees. tests/federation has the real one."""

    def __init__(self, aggregator, collaborator):
        self.config = {
            "aggregator": {"template": f"{aggregator}.Aggregator"},
            "collaborator": {"template": f"{collaborator}.Collaborator"},
        }

    def get_tensor_pipe(self):
        return QuantizePipeline(bits=1, narrow=True)


def is_exact(pipeline):
    values = gaussian(5000).astype(np.float64) / 3
    return np.array_equal(pipeline.backward(*pipeline.forward(values)), values)


@pytest.mark.parametrize(
    ("aggregator", "collaborator", "exact"),
    [
        (OURS, OURS, True),
        ("derived", OURS, True),
        ("derived", "derived", True),
        (STOCK, STOCK, False),
        ("unrelated", STOCK, False),
        ("unrelated", "unrelated", False),
        ("absent", "absent", False),
    ],
)
def test_forward_follows_the_plan(monkeypatch, aggregator, collaborator, exact):
    ours = type("Aggregator", (), {"__module__": f"{OURS}._aggregator"})
    modules = {
        "openfl.federated.plan.plan": SimpleNamespace(Plan=Plan),
        "derived": SimpleNamespace(Aggregator=type("Aggregator", (ours,), {})),
        "unrelated": SimpleNamespace(Aggregator=type("Aggregator", (), {})),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    pipeline = Plan(aggregator, collaborator).get_tensor_pipe()
    assert pipeline.is_lossy()
    assert is_exact(pipeline) == exact
    assert is_exact(pickle.loads(pickle.dumps(pipeline))) == exact
    assert not is_exact(QuantizePipeline(bits=1))
