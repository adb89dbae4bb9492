"""The fashion model still tells its pictures apart at a bit or two a value."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from support import fx, load
from support.corpus import MODELS

MODEL = MODELS / "fashion/none/save/best.pbuf"
DATA = Path("/usr/share/datasets/fashion-mnist")


def held_out(kind, header_size):
    data = gzip.decompress((DATA / f"t10k-{kind}-ubyte.gz").read_bytes())
    return np.frombuffer(data, np.uint8, offset=header_size)


def linear(w, layer, x):
    """Over the last axis. einsum is four times as fast as Debian's default BLAS."""
    weight = w[f"{layer}.weight"]
    return np.einsum("...k,jk->...j", x, weight.reshape(len(weight), -1)) + w[f"{layer}.bias"]


def block(w, conv, norm, x):
    """Convolution, batch norm, ReLU and pooling, with the channels last."""
    windows = sliding_window_view(x, (3, 3), axis=(1, 2))
    x = linear(w, conv, windows.reshape(*windows.shape[:3], -1))
    scale = w[f"{norm}.weight"] / np.sqrt(w[f"{norm}.running_var"] + 1e-5)
    x = (x - w[f"{norm}.running_mean"]) * scale + w[f"{norm}.bias"]
    x = np.maximum(x[:, :-1:2], x[:, 1::2])
    return np.maximum(x[:, :, :-1:2], x[:, :, 1::2]).clip(0)


def predict(w, images):
    x = block(w, "conv2", "bn2", block(w, "conv1", "bn1", images))
    x = linear(w, "fc1", x.transpose(0, 3, 1, 2).reshape(len(x), -1))
    return linear(w, "fc2", x.clip(0)).argmax(1)


def accuracy(weights):
    images = held_out("images-idx3", 16).reshape(-1, 100, 28, 28, 1) / np.float32(255)
    predicted = np.concatenate([predict(weights, batch) for batch in images])
    return np.mean(predicted == held_out("labels-idx1", 8))


@pytest.mark.parametrize(("bits", "least", "size"), [(1, 0.86, 44_500), (2, 0.885, 84_000)])
def test_the_whole_model_at_a_bit_or_two(bits, least, size):
    fx("model", "pack", "-i", MODEL, "-o", "x.pbuf", "--pipeline", f"quantize:bits={bits}")
    assert Path("x.pbuf").stat().st_size <= size
    assert accuracy(load("x.pbuf")) >= least
