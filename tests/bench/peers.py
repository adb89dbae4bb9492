"""What a user would write without fx. The bench's Python statements see every name here."""

# ruff: noqa: F401
import math
import zipfile

import h5py
import numpy as np
import safetensors.torch
import torch
import yaml
from safetensors.numpy import load as from_bytes
from safetensors.numpy import load_file as load
from safetensors.numpy import save as to_bytes
from safetensors.numpy import save_file as save

import fx_pipelines as fx
from fx_pipelines.federation import Hub, Site

load_torch, save_torch = safetensors.torch.load_file, safetensors.torch.save_file


def load_h5(path):
    model = {}

    def keep(name, item):
        if isinstance(item, h5py.Dataset):
            model[name] = np.asarray(item)

    with h5py.File(path) as file:
        file.visititems(keep)
    return model


def save_h5(model, path):
    with h5py.File(path, "w") as file:
        file.update(model)


def each(function, models):
    return {name: np.asarray(function([m[name] for m in models])) for name in models[0]}


def mean(models, weights=(1, 2, 3)):
    shares = [np.float32(weight / sum(weights)) for weight in weights]
    return each(lambda xs: sum(x * share for x, share in zip(xs, shares)), models)


def clipped_mean(base, models):
    updates = [each(lambda xs: xs[0] - xs[1], [model, base]) for model in models]
    norms = [math.sqrt(sum(np.vdot(x, x) for x in update.values())) for update in updates]
    return each(sum, [base, mean(updates, [min(1, 1 / norm) for norm in norms])])


def geometric_median(xs):
    """Four steps of Weiszfeld's method."""
    weights = np.ones(len(xs), "f")
    for _ in range(5):
        point = sum(x * share for x, share in zip(xs, weights / weights.sum()))
        weights = 1 / np.array([max(1e-5, np.linalg.norm(x - point)) for x in xs], "f")
    return point


def adam(base, average):
    """Returns the next model and the moments, which start at zero."""
    model, moments = {}, {}
    for name, old in base.items():
        d = average[name] - old
        m = moments["m" + name] = 0.9 * moments.get("m" + name, 0) + 0.1 * d
        v = moments["v" + name] = 0.99 * moments.get("v" + name, 0) + 0.01 * (d * d)
        model[name] = old + 0.01 * m / (np.sqrt(v) + 0.001)
    return [{name: np.asarray(x) for name, x in part.items()} for part in (model, moments)]


def statistics(x):
    return x.min(), x.max(), x.mean(), x.std(), np.count_nonzero(x), np.isfinite(x).all()


def errors(pair):
    x, y = (values.ravel() for values in pair)
    d = x - y
    return np.abs(d).max(), d @ d, x @ x, y @ y, x @ y, np.count_nonzero(d)


def low_rank_factors(base, model, rank=32):
    """The factors alone, neither quantized nor coded."""
    updates = (model[name] - old for name, old in base.items() if old.is_floating_point())
    return [torch.svd_lowrank(d.reshape(len(d), -1), rank) for d in updates if d.ndim]


def merged_adapter(adapters):
    """The best factors of the mean product at the sites' rank, by QR and a small SVD."""
    merged = {}
    for a in (name for name in adapters[0] if "lora_A" in name):
        b, rank = a.replace("lora_A", "lora_B"), len(adapters[0][a])
        left, r_left = np.linalg.qr(np.hstack([site[b] for site in adapters]))
        right, r_right = np.linalg.qr(np.vstack([site[a] for site in adapters]).T)
        u, s, vt = np.linalg.svd(r_left @ r_right.T / len(adapters))
        merged[b], merged[a] = left @ (u * s)[:, :rank], vt[:rank] @ right.T
    return merged


def masked(pair, others=2):
    """A 32-bit word for each value, and a mask for each other site. PCG is no cipher."""
    words = np.asarray(np.rint((pair[0] - pair[1]) * 2.0**20), "i4").view("u4")
    for seed in range(others):
        words += np.random.default_rng(seed).integers(1 << 32, size=words.shape, dtype="u4")
    return words
