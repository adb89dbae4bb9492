"""State files between fx and the real OpenFL, which packs and unpacks them tensor by tensor."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from openfl.federated import Plan
from openfl.protocols import utils

from fx_pipelines import load_state, save_state
from support import assert_identical, fx, gaussian, new_key

MODEL = {"w": gaussian(5000), "steps": np.array(2**53 + 1)}
QUANTIZE = {"template": "fx_pipelines.QuantizePipeline", "settings": {"bits": 1}}


def pipeline_of_plan(template, section=None):
    fx("workspace", "create", "--prefix", ".", "--template", template)
    new_key("keys/model.key")
    path = Path("plan/plan.yaml")
    plan = yaml.safe_load(path.read_text())
    plan["compression_pipeline"] = section or plan["compression_pipeline"]
    path.write_text(yaml.safe_dump(plan))
    return Plan.parse(path, resolve=False).get_tensor_pipe()


@pytest.mark.parametrize(
    ("template", "section", "exact"),
    [
        ("federation", None, True),
        ("federation", {**QUANTIZE, "exact_init": True}, True),
        ("zstd", QUANTIZE, False),
    ],
)
def test_the_init_file_that_openfl_writes(template, section, exact):
    pipeline = pipeline_of_plan(template, section)
    utils.dump_proto(utils.construct_model_proto(MODEL, 0, pipeline), "init.pbuf")
    assert np.array_equal(load_state("init.pbuf", pipeline)["w"], MODEL["w"]) == exact
    fx("model", "save", "-i", "init.pbuf", "-o", "init.npz", "--strict")


def test_stock_openfl_reads_a_state_file():
    pipeline = pipeline_of_plan("quantize+encrypted")
    save_state("last.pbuf", MODEL, 4, pipeline)
    model, round = utils.deconstruct_model_proto(utils.load_proto("last.pbuf"), pipeline)
    assert round == 4
    assert_identical(model, MODEL)
