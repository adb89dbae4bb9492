"""fx's codecs against OpenFL's own pipelines, of which EDEN needs PyTorch."""

import itertools

import numpy as np
import pytest
from openfl import pipelines
from openfl.protocols import utils

from support import CHUNK, gaussian, load, pack
from support.openfl import SPECS, assert_close_enough

CLASSES = {
    "none": pipelines.NoCompressionPipeline,
    "kc": pipelines.KCPipeline,
    "stc": pipelines.STCPipeline,
    "skc": pipelines.SKCPipeline,
    "eden": pipelines.EdenPipeline,
    "random-shift": pipelines.RandomShiftPipeline,
}


def build(spec):
    name, _, settings = spec.partition(":")
    pairs = (setting.split("=") for setting in settings.split(",") if setting)
    return CLASSES[name](**{key: float(text) if "." in text else int(text) for key, text in pairs})


@pytest.mark.parametrize("spec", ["none", *SPECS])
def test_openfl_decodes_what_fx_writes_in_any_map_order(spec):
    tensors = {f"n{n}": gaussian(n, seed=n) for n in (1, 5, 13, 99, 100, 101, 323, CHUNK + 9)}
    tensors |= {
        "scalar": gaussian(),
        "zeros": np.zeros((12, 12), "f4"),
        "keylike": np.float32([1, 2, 3, 0, 2**23]),
    }
    path = pack(tensors, spec)
    want = load(path)
    model = utils.load_proto(path)
    assert_close_enough(utils.deconstruct_model_proto(model, build(spec))[0], want, spec)

    for order in (sorted, lambda items: sorted(items, reverse=True)):
        data, metadata, _ = utils.model_proto_to_bytes_and_metadata(model)
        for entry in itertools.chain(*metadata.values()):
            entry["int_to_float"] = dict(order(entry["int_to_float"].items()))
        got = {name: build(spec).backward(data[name], metadata[name]) for name in data}
        assert_close_enough(got, want, spec)


@pytest.mark.parametrize("spec", ["none", "kc", "eden:n_bits=5", "random-shift"])
def test_fx_decodes_what_openfl_writes(spec):
    model = utils.construct_model_proto({"a": gaussian(70, 300), "b": gaussian(7)}, 3, build(spec))
    utils.dump_proto(model, "theirs.pbuf")
    assert_close_enough(
        load("theirs.pbuf"), utils.deconstruct_model_proto(model, build(spec))[0], spec
    )
