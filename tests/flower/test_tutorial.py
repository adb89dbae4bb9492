"""The tutorial's Flower steps, as it words them."""

import re
import textwrap
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

from support import ROOT, fx, gaussian, read_safetensors
from support.flower import LocalGrid


def train(message, context):
    arrays = ArrayRecord([1.01 * a for a in message.content["arrays"].to_numpy_ndarrays()])
    metrics = MetricRecord({"num-examples": 1})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)


def test_the_tutorial(key):
    page = (ROOT / "man/fx-tutorial.7.md").read_text()
    section = page.split("# THE SAME IN FLOWER\n")[1].split("\n# ")[0]
    section = section.replace("/etc/study", str(Path.cwd())).replace("../study/", "")
    export, client, server, name_again = map(
        textwrap.dedent, re.findall(r"(?:\n+    .+)+", section)
    )
    model = {"weight": gaussian(100, 100), "bias": gaussian(100)}
    np.savez("model.npz", **model)
    fx("model", "save", "-i", "model.npz", "-o", "model.pt")
    fx("history", "add", "model.pt", "--round", 3, "--key-file", key)

    fx(*export.split("$ fx ")[1].split())
    names = {"ClientApp": ClientApp, "ArrayRecord": ArrayRecord, "numpy": np}
    exec(client, names)
    names["app"].train()(train)
    names |= {"grid": LocalGrid(names["app"], 2), "strategy": FedAvg(fraction_evaluate=0)}
    exec(server, names)
    fx(*name_again.split()[1:])

    fx("model", "save", "-i", "trained.pt", "-o", "trained.safetensors")
    trained = read_safetensors("trained.safetensors")
    for name, first in model.items():
        assert np.std(trained[name] - 1.01**3 * first) < 0.02 * np.std(first)
