"""Usage: generate.py FOLDER. Makes fixtures like those beside it, with OpenFL 1.7 and PyTorch.

Run it with PYTHONPATH=tests. NumPy 2.3 works; under 2.5, OpenFL's EDEN fails. The files have the
same tensors, shapes and layouts as the committed ones, but other values and bytes.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
import openfl
from openfl import pipelines
from openfl.protocols import utils

from support import gaussian, write_safetensors

EDEN_THRESHOLD = 100  # OpenFL's default: it compresses only tensors with more values.


def awkward_tensors():
    return {
        "conv/kernel:0": gaussian(3, 3, 2, 8, seed=1),
        "dense.weight": gaussian(30, 67, seed=2),
        "power.of.two": gaussian(16, 16, seed=3),
        "heavy.tail": np.float32(np.random.default_rng(4).standard_t(2, 323) * 0.01),
        "just.over": gaussian(EDEN_THRESHOLD + 1, seed=5),
        "bias": gaussian(5, seed=6),
        "one": gaussian(1, seed=7),
        "bn.num_batches_tracked": np.array(940, np.float32),
        "zeros": np.zeros((12, 12), np.float32),
        "größe.层": gaussian(2, 7, seed=8),
    }


def by_openfl(pipeline, data, metadata):
    return pipeline.backward(data, metadata)


def by_codebook(pipeline, data, metadata):
    """OpenFL replaces keys in place, and so again where a value equals a later key."""
    codebook = next(entry["int_to_float"] for entry in metadata if entry["int_to_float"])
    return [codebook[int(key)] for key in np.frombuffer(gzip.decompress(data), np.float32)]


def as_stored(pipeline, data, metadata):
    """EDEN leaves a tensor at its threshold as it is, and then tries to decompress it."""
    return np.frombuffer(data, np.float32)


def fixtures():
    """Each has a name, a pipeline, tensors, a round, and the way to its right values."""
    tensors = awkward_tensors()
    for bits in (1, 3, 8):
        yield f"eden-{bits}", pipelines.EdenPipeline(n_bits=bits), tensors, 3, by_openfl
    yield "random-shift", pipelines.RandomShiftPipeline(), tensors, 3, by_openfl
    yield "kc", pipelines.KCPipeline(), tensors, 3, by_codebook
    yield "skc", pipelines.SKCPipeline(), tensors, 3, by_codebook
    yield "stc", pipelines.STCPipeline(), tensors, 3, by_codebook

    at_threshold = {"w": gaussian(EDEN_THRESHOLD).reshape(10, -1)}
    yield "trap-eden-threshold", pipelines.EdenPipeline(), at_threshold, 0, as_stored
    like_keys = {"w": np.float32([1, 2, 3, 2, 1])}
    yield "trap-kc-codebook", pipelines.KCPipeline(), like_keys, 0, by_codebook


def right_values(path, pipeline, decode):
    data, metadata, _ = utils.model_proto_to_bytes_and_metadata(utils.load_proto(path))
    tensors = {}
    for name in data:
        shape = tuple(metadata[name][0]["int_list"])
        values = decode(pipeline, data[name], metadata[name])
        tensors[name] = np.asarray(values, np.float32).reshape(shape)
    return tensors


def main(folder):
    if openfl.__version__.split(".")[:2] != ["1", "7"]:
        sys.exit(f"this needs OpenFL 1.7, not {openfl.__version__}")
    folder.mkdir(parents=True, exist_ok=True)
    for name, pipeline, tensors, round_number, decode in fixtures():
        np.random.seed(0)  # OpenFL's pipelines draw from NumPy's global generator.
        path = folder / f"good-{name}.pbuf"
        utils.dump_proto(utils.construct_model_proto(tensors, round_number, pipeline), path)
        expected = right_values(path, pipeline, decode)
        write_safetensors(path.with_suffix(".expected.safetensors"), expected)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
