"""What fx_pipelines.openfl refuses at the start. Empty classes stand in for OpenFL's."""

import importlib
import sys
from types import SimpleNamespace

import pytest

from fx_pipelines import InputError, QuantizePipeline, ZstdPipeline


class Stock:
    def __init__(self, persist_checkpoint=True, **settings):
        self.collaborator_name, self.opt_treatment = "a", SimpleNamespace(name="RESET")

    def get_tasks(self):
        return ["train"], 0, 0, False


@pytest.fixture
def classes(monkeypatch):
    stand_ins = {
        "openfl": {"component": SimpleNamespace(Aggregator=Stock, Collaborator=Stock)},
        "openfl.__version__": {"__version__": "1.7.1"},
        "openfl.protocols.base_pb2": {"NamedTensor": None},
        "openfl.utilities": {"TensorKey": None, "change_tags": None},
    }
    for name, members in stand_ins.items():
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(**members))
    yield importlib.import_module("fx_pipelines.openfl")
    for name in [name for name in sys.modules if name.startswith("fx_pipelines.openfl")]:
        del sys.modules[name]


@pytest.mark.parametrize("party", ["Aggregator", "Collaborator"])
def test_refusals(classes, party):
    make = getattr(classes, party)
    with pytest.raises(InputError, match="needs one of fx's pipelines"):
        make(compression_pipeline=object())
    with pytest.raises(InputError, match="cannot work with a lossy pipeline"):
        make(compression_pipeline=QuantizePipeline(), secure_aggregation=True)
    for release in ("1.5.1", "1.8", "1.70"):
        classes._shared.openfl_release = release
        with pytest.raises(InputError, match=f"this is {release}:"):
            make(compression_pipeline=ZstdPipeline())


def test_a_stock_aggregator_is_noticed(classes):
    with pytest.raises(InputError, match=r"needs 'aggregator\.template"):
        classes.Collaborator(compression_pipeline=ZstdPipeline()).get_tasks()


def test_tensor_db_is_warned_of(classes, caplog):
    settings = {"compression_pipeline": ZstdPipeline(), "assigner": None}
    classes.Aggregator(**settings, task_group="evaluation", persist_checkpoint=False)
    assert not caplog.text
    classes.Aggregator(**settings, task_group="evaluation")
    assert "tensor.db' will hold the model in the clear" in caplog.text
