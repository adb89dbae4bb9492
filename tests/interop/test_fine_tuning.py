"""GPT-2's layers, trained with AdamW through a Hub and a Site, keep to their bits and learn."""

import os

os.environ.update(HF_HUB_OFFLINE="1")

import peft
import pytest
import torch
import transformers

from fx_pipelines import Snapshot
from fx_pipelines.federation import Hub, Parcel, Record, Site

TEXT = torch.arange(16)[None]


def gpt2(width, layers):
    torch.manual_seed(0)
    config = transformers.GPT2Config(64, 16, n_embd=width, n_layer=layers, n_head=4)
    return transformers.GPT2LMHeadModel(config).eval()


def adapter():
    config = peft.LoraConfig(r=64, lora_alpha=64, fan_in_fan_out=True)
    return peft.get_peft_model(gpt2(256, 2), config)


def bfloat16():
    return gpt2(256, 1).bfloat16()


@pytest.mark.parametrize("bits", [0.25, 1, 4])
@pytest.mark.parametrize("build", [adapter, bfloat16])
def test_each_message_keeps_to_its_bits(build, bits):
    network, spec = build(), f"quantize:bits={bits}"
    trained = {name: p for name, p in network.named_parameters() if p.requires_grad}
    allowed = 1.1 * bits * sum(p.numel() for p in trained.values()) / 8
    model = Snapshot(trained)
    hub, site, losses = Hub(spec), Site(spec, "a", start=model), []
    for round in range(3):
        hub.publish(model, round)
        download = hub.download(site.version)
        held = site.accept(download)
        network.load_state_dict({name: held.tensor(name) for name in held}, strict=False)
        optimizer = torch.optim.AdamW(trained.values(), 3e-4)
        for _ in range(2):
            optimizer.zero_grad()
            loss = network(TEXT, labels=TEXT).loss
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        upload = site.upload(trained, round)
        model = hub.receive(upload, round, "a")
        assert max(len(download.to_bytes()), len(upload)) <= allowed
    assert losses[4] < losses[2] < losses[0]  # Those of the models that came down.


def test_a_record_in_several_pieces_stays_bfloat16():
    hub, site, model = Hub("zstd"), Site("zstd", "a"), {"w": torch.ones(4).bfloat16()}
    site.unpack(hub.pack("a", Parcel(0, {"net": Record(model)}), "train"), "train")
    grown = {**model, "new": torch.zeros(2).bfloat16()}
    reply = hub.unpack("a", site.pack(Parcel(0, {"net": Record(grown)}), "train"), "train")
    assert hub.publish(reply.records["net"].arrays, 1, "net") == Snapshot(grown)
