"""exact_init, by which a plan makes what OpenFL packs exact."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import yaml

from fx_pipelines import ChainPipeline, QuantizePipeline, ZstdPipeline
from support import fx, gaussian


def is_exact(pipeline):
    values = gaussian(5000).astype(np.float64) / 3
    return np.array_equal(pipeline.backward(*pipeline.forward(values)), values)


@pytest.mark.parametrize("exact", [True, False])
def test_forward_follows_the_setting(exact):
    for pipeline in (
        QuantizePipeline(bits=1, narrow=True, exact_init=exact),
        ZstdPipeline(narrow=True, exact_init=exact),
        ChainPipeline([{"template": "quantize"}], exact_init=exact),
    ):
        assert is_exact(pipeline) == is_exact(pickle.loads(pickle.dumps(pipeline))) == exact


@pytest.mark.parametrize("style", ["as written", "flow"])
def test_validate_adds_what_the_template_has(style):
    fx("workspace", "create", "--prefix", ".", "--template", "federation")
    path = Path("plan/plan.yaml")
    wanted = yaml.safe_load(path.read_text())
    assert wanted["compression_pipeline"]["exact_init"] is True
    text = path.read_text().partition("  exact_init")[0]
    if style == "flow":
        text = yaml.safe_dump(yaml.safe_load(text), default_flow_style=True)
    path.write_text(text)
    shown = fx("plan", "validate", "--fix").stderr
    assert shown.count("@@ -") == 1
    assert yaml.safe_load(path.read_text()) == wanted
