"""Runs `fx model aggregate`, and has its methods in NumPy."""

import numpy as np

from support import fx, read_safetensors, small_model, write_safetensors

WEIGHTS = [120, 80, 300, 45, 10, 0.5, 7]


def trained_model(site):
    """Sites must share a starting model."""
    return {name: start + small_model(site + 1)[name] / 4 for name, start in small_model().items()}


def write_sites(models):
    return [write_safetensors(f"site-{i}.safetensors", model) for i, model in enumerate(models)]


def aggregate(paths, *options):
    fx("model", "aggregate", *paths, "-o", "out.safetensors", "--force", *options)
    return read_safetensors("out.safetensors")


def weiszfeld(points, weights):
    def distances(centre):
        return np.linalg.norm(points - centre, axis=1)

    weights = np.array(weights) / sum(weights)
    median = weights @ points
    objective = weights @ distances(median)
    for _ in range(4):
        weights = weights / np.maximum(1e-5, distances(median))
        weights /= weights.sum()
        median, before = weights @ points, objective
        objective = weights @ distances(median)
        if abs(before - objective) < 1e-6 * objective:
            break
    return median


METHODS = {
    "weighted-average": lambda points, weights: np.average(points, axis=0, weights=weights),
    "median": lambda points, _: np.median(points, axis=0),
    "geometric-median": weiszfeld,
    "trimmed-mean": lambda p, _: np.sort(p, axis=0)[len(p) // 5 : len(p) - len(p) // 5].mean(0),
}
