"""Makes the bench's inputs from a model. Everything is seeded."""

import json
import math
import os
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

UPDATE_SHARE = 1 / 50  # A round's update, beside the weights.
RANK = 16


def write_gaussian(path, tensors, *shape):
    random = np.random.default_rng(0)
    save_file(
        {f"layer{i}.weight": random.standard_normal(shape, "f") / 20 for i in range(tensors)}, path
    )


def write_merged(source, path, tensors=32):
    """The same values in a few large tensors."""
    values = np.concatenate([x.ravel() for x in load_file(source).values() if x.dtype == "f"])
    parts = np.array_split(values, tensors)
    save_file({f"layer{i}.weight": part for i, part in enumerate(parts)}, path)


def write_site(source, path, seed, low_rank=False):
    """Adds noise, which with `low_rank` has 92% of a matrix's energy in a few directions."""
    random = np.random.default_rng([1, seed])

    def moved(x):
        if x.dtype != "f" or x.ndim == 0 or np.array_equal(x, x != 0):  # Counters and masks.
            return x
        noise = random.standard_normal(x.shape, "f")
        if low_rank and x.ndim == 2:
            left, right = (random.standard_normal((side, RANK), "f") for side in x.shape)
            noise = 0.28 * noise + 0.96 / math.sqrt(RANK) * left @ right.T
        return x + noise * np.float32(x.std() * UPDATE_SHARE)

    save_file({name: moved(x) for name, x in load_file(source).items()}, path)


def write_adapter(source, folder, seed):
    """Every tensor that is large enough gets factors, as a square if it is no matrix."""
    random, factors = np.random.default_rng([2, seed]), {}
    for i, x in enumerate(load_file(source).values()):
        rows, columns = x.shape if x.ndim == 2 else [math.isqrt(x.size)] * 2
        if min(rows, columns) >= 3 * RANK:
            for side, shape in ("A", (RANK, columns)), ("B", (rows, RANK)):
                name = f"base_model.model.layer{i}.lora_{side}.weight"
                factors[name] = random.standard_normal(shape, "f") / 50
    os.mkdir(folder)
    save_file(factors, f"{folder}/adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": 2 * RANK}
    Path(folder, "adapter_config.json").write_text(json.dumps(config))


def write_keras(source, path):
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    arrays = [x for x in load_file(source).values() if x.dtype == "f"]

    class Holder(keras.layers.Layer):
        def build(self, _):
            for i, x in enumerate(arrays):
                self.add_weight(x.shape, "zeros", name=f"w{i}").assign(x)

        def call(self, x):
            return x

    keras.Sequential([keras.Input((1,)), Holder()]).save(path)
