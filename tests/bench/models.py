"""Seeded models to measure with."""

import json
import struct

import numpy as np

UPDATE_SHARE = np.float32(1 / 50)  # A round's update, beside the weights.


def gaussian(random, count):
    return random.standard_normal(count, dtype="f4") * np.float32(0.05)


def to_bfloat16(values):
    return ((values.view("u4") + 0x8000) >> 16).astype("u2")


def heavy_tailed(random, count):
    return (random.standard_t(3, count) * 0.02).astype("f4")


def sparse(random, count):
    return np.where(random.random(count, dtype="f4") < 0.9, np.float32(0), gaussian(random, count))


# For each: how to draw its values, their dtype, its tensors, and its share of the full size.
MODELS = {
    "gaussian": (gaussian, "F32", 32, 1),
    "bfloat16": (gaussian, "BF16", 32, 1),
    "heavy-tailed": (heavy_tailed, "F32", 32, 1),
    "sparse": (sparse, "F32", 32, 1),
    "one-tensor": (gaussian, "F32", 1, 1),
    "small-tensors": (gaussian, "F32", 20_000, 1),
    "gaussian/10": (gaussian, "F32", 32, 0.1),
    "small-tensors/10": (gaussian, "F32", 2_000, 0.1),
}


def write_model(name, full_size, path, as_base=False):
    """The base is the same model a round earlier."""
    draw, dtype, tensors, share = MODELS[name]
    width = 2 if dtype == "BF16" else 4
    count = int(full_size * share) // tensors // width
    header = {
        f"layer{i}.weight": {
            "dtype": dtype,
            "shape": [count],
            "data_offsets": [i * count * width, (i + 1) * count * width],
        }
        for i in range(tensors)
    }
    text = json.dumps(header, separators=(",", ":")).encode()
    random, updates, piece = np.random.default_rng(1), np.random.default_rng(2), 1 << 22
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for done in range(0, count * tensors, piece):
            values = draw(random, min(piece, count * tensors - done))
            if as_base:
                values -= gaussian(updates, len(values)) * UPDATE_SHARE
            (to_bfloat16(values) if dtype == "BF16" else values).tofile(file)
