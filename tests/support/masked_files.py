"""Sites and a server that sum under masks, by files."""

import re
from pathlib import Path

import numpy as np

from support import fx, gaussian, load, small_model, write_safetensors
from support.roster import new_roster

SITES = "a", "b", "c"


def first_model(seed=0):
    """Large enough for an upload's header to take next to none of the bits."""
    return small_model(seed) | {"wide.weight": gaussian(128, 256, seed=seed + 300)}


def enrol(sites=SITES, roster="roster"):
    new_roster(sites, roster)


def key_id(site):
    return re.search("[0-9a-f]{16}", Path(f"{site}.key.pub").read_text())[0]


def start(model=None, to="round0.pbuf"):
    source = write_safetensors("first.safetensors", model or first_model())
    fx("model", "pack", "-i", source, "-o", to, "--pipeline", "zstd", "--force")
    return to


def trained(model, seed):
    """Every site goes partly the same way in every round."""
    return {
        name: values + (gaussian(*values.shape, seed=999) + gaussian(*values.shape, seed=seed)) / 20
        for name, values in model.items()
    }


def upload(site, model, base, number, weight=1, settings="roster=roster", to=None):
    to = to or f"{site}.pbuf"
    source = write_safetensors(f"{site}.safetensors", model)
    files = "-i", source, "-o", to, "--base", base, "--residual", f"{site}.lost", "--force"
    how = "--pipeline", f"masked:{settings}", "--key-file", f"{site}.key"
    fx("model", "pack", *files, *how, "--round", number, "--weight", weight)
    return to


def mean(models, weights):
    return {
        name: np.average([model[name] for model in models], axis=0, weights=np.float64(weights))
        for name in models[0]
    }


def train_all(base, number, sites=SITES, weights=None, settings="roster=roster"):
    """Returns the uploads, and the exact average that they stand for."""
    weights, first = weights or [1] * len(sites), load(base)
    models = [trained(first, 100 * number + i) for i in range(len(sites))]
    rows = zip(sites, models, weights)
    uploads = [upload(site, model, base, number, weight, settings) for site, model, weight in rows]
    return uploads, mean(models, weights)


def error(got, exact, base):
    """The norm of what is wrong, over that of the exact update."""
    wrong = sum(np.sum((got[name] - exact[name]) ** 2) for name in exact)
    return np.sqrt(wrong / sum(np.sum((exact[name] - base[name]) ** 2) for name in exact))
