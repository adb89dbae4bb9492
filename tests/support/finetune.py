"""Two sites fine-tune distilgpt2 with AdamW, on text from Debian's fortunes."""

import functools
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME, STEPS, TEXTS = "distilbert/distilgpt2", 5, ("computers", "politics")
HELD_OUT = 8  # Rows of each text.

# The loss before and after each of five rounds of exact averaging.
PLAIN_LOSSES = [4.984, 4.583, 4.379, 4.255, 4.140, 4.055]


@functools.cache
def _network():
    return AutoModelForCausalLM.from_pretrained(NAME).eval()


@functools.cache
def _rows(name):
    text = Path("/usr/share/games/fortunes", name).read_text(errors="replace")[:100_000]
    ids = AutoTokenizer.from_pretrained(NAME)(text, return_tensors="pt").input_ids[0]
    ids = ids[: len(ids) // 128 * 128].view(-1, 128)
    return ids[torch.randperm(len(ids), generator=torch.Generator().manual_seed(0))]


def _weights(network):
    return {name: weight.detach().numpy() for name, weight in network.named_parameters()}


@torch.no_grad()
def _load(model):
    for name, weight in _network().named_parameters():
        weight.copy_(torch.from_numpy(np.asarray(model[name])))
    return _network()


def initial():
    return _weights(AutoModelForCausalLM.from_pretrained(NAME))


def train(model, node, round):
    """Rounds count from 1. The result holds until the next call."""
    network = _load(model)
    optimizer = torch.optim.AdamW(network.parameters(), 5e-5, fused=True)
    for step in range((round - 1) * STEPS, round * STEPS):
        batch = _rows(TEXTS[node])[HELD_OUT + 2 * step :][:2]
        network(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return _weights(network)


@torch.no_grad()
def score(model):
    network = _load(model)
    rows = [row[None] for name in TEXTS for row in _rows(name)[:HELD_OUT]]
    return float(np.mean([float(network(row, labels=row).loss) for row in rows]))
