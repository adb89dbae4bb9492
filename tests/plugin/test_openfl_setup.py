"""What fx_pipelines.openfl refuses at the start. Empty classes stand in for OpenFL's."""

import importlib
import sys
from types import SimpleNamespace

import pytest

from fx_pipelines import InputError, ZstdPipeline


@pytest.fixture
def classes(monkeypatch):
    stand_ins = {
        "grpc": {
            f"{kind}UnaryClientInterceptor": type(kind, (), {}) for kind in ("Unary", "Stream")
        },
        "openfl": {"component": SimpleNamespace(Aggregator=object, Collaborator=object)},
        "openfl.__version__": {"__version__": "1.9"},
        "openfl.interface.aggregation_functions": {"WeightedAverage": None},
        "openfl.protocols.base_pb2": {"NamedTensor": None},
        "openfl.utilities": {"LocalTensor": None, "TensorKey": None, "change_tags": None},
    }
    for name, members in stand_ins.items():
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(**members))
    yield importlib.import_module("fx_pipelines.openfl")
    for name in [name for name in sys.modules if name.startswith("fx_pipelines.openfl")]:
        del sys.modules[name]


@pytest.mark.parametrize("party", ["Aggregator", "Collaborator"])
def test_refusals(classes, party):
    def refused(words, **settings):
        with pytest.raises(InputError, match=words):
            getattr(classes, party)(**{"compression_pipeline": ZstdPipeline(), **settings})

    refused("needs one of fx's pipelines", compression_pipeline=object())
    refused("adds one constant .* sites of unequal size", secure_aggregation=True)
    refused("connector's messages", interop_mode=True)
    for patience in (0, "1h", None, True, float("nan")):
        refused("give a number of seconds", patience=patience)
    for release in ("1.5.1", "1.10", "1.70"):
        classes._releases.installed = release
        refused(f"knows OpenFL 1.6 to 1.9, and this is {release}:")
