"""An average of adapters in the real PEFT, which says what each of them does to the weights."""

import os

os.environ.update(HF_HUB_OFFLINE="1")

import peft
import pytest
import torch
from transformers.pytorch_utils import Conv1D

from support import fx, refused

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out")
ADAPTED = ["embed", "conv", "turned", "fc", "block.fc"]


def network():
    torch.manual_seed(0)
    layers = {
        "embed": torch.nn.Embedding(50, 24),
        "conv": torch.nn.Conv2d(5, 20, 3),
        "turned": Conv1D(30, 24),
        "fc": torch.nn.Linear(24, 40),
        "block": torch.nn.ModuleDict({"fc": torch.nn.Linear(24, 10)}),
        "head": torch.nn.Linear(24, 3),
    }
    return torch.nn.ModuleDict(layers)


def site(folder, **settings):
    config = peft.LoraConfig(target_modules=ADAPTED, modules_to_save=["head"], **settings)
    model = peft.get_peft_model(network(), config)
    torch.manual_seed(ord(folder))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return folder


def changes(folder):
    merged = peft.PeftModel.from_pretrained(network(), folder).merge_and_unload().state_dict()
    return {name: merged[name].double() - x for name, x in network().state_dict().items()}


@pytest.mark.parametrize("rank", [3, "full"])
def test_peft_loads_the_best_average(rank):
    sites = [
        site("a", r=2, lora_alpha=32, rank_pattern={"^fc": 5}),
        site("b", r=4, use_rslora=True),
        site("c", r=8, alpha_pattern={r"block\.fc": 3}),
    ]
    fx("model", "aggregate", *sites, "-w", "1,2,5", f"--rank={rank}", "-o", "out")
    a, b, c = map(changes, sites)
    for name, got in changes("out").items():
        wanted = (a[name] + 2 * b[name] + 5 * c[name]) / 8
        if rank != "full" and name.removesuffix(".weight") in ADAPTED:
            u, s, v = torch.linalg.svd(wanted.flatten(1), full_matrices=False)
            wanted = (u[:, :rank] * s[:rank] @ v[:rank]).view_as(wanted)
        assert (got - wanted).norm() <= 1e-5 * wanted.norm(), name


def test_dora_is_refused():
    sites = [site(folder, r=2, use_dora=True) for folder in "ab"]
    refused("model", "aggregate", *sites, "-o", "out", saying="use_dora")
