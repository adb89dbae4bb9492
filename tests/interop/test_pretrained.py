"""Pretrained models go from the Hub's cache, through training and fx, back into their framework."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

from support import fx

TOKENS = torch.arange(100, 108)[None]
TEXT = {"input_ids": TOKENS}
NOISE = torch.Generator().manual_seed(0)
SOUND = {"input_features": torch.randn(1, 80, 3000, generator=NOISE), "decoder_input_ids": TOKENS}
# The class, where None stands for timm, and an input. Only the first two run by default.
MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": ("AutoModel", TEXT),
    "distilbert/distilgpt2": ("AutoModelForCausalLM", TEXT),
    "google-t5/t5-small": ("AutoModelForSeq2SeqLM", {**TEXT, "decoder_input_ids": TOKENS}),
    "openai/whisper-tiny": ("AutoModelForSpeechSeq2Seq", SOUND),
    "timm/resnet50.a1_in1k": (None, {"x": torch.randn(2, 3, 64, 64, generator=NOISE)}),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ("AutoModelForCausalLM", TEXT),
}


def download(name):
    """In a process of its own, since other tests take this one offline."""
    script = (
        "import sys; from huggingface_hub import hf_hub_download as get; "
        "get(sys.argv[1], 'model.safetensors'); print(get(sys.argv[1], 'config.json'))"
    )
    online = {**os.environ, "HF_HUB_OFFLINE": "0"}
    config = subprocess.check_output([sys.executable, "-c", script, name], env=online, text=True)
    return os.path.dirname(config)


def load(name, folder):
    if loader := MODELS[name][0]:
        model, report = getattr(transformers, loader).from_pretrained(
            folder, output_loading_info=True
        )
        assert not report["missing_keys"]
        return model
    import timm

    return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()


def predict(name, model):
    output = model(**MODELS[name][1])
    return output if torch.is_tensor(output) else output[0]


def through_fx(source, *output):
    key = ["--key-file", "model.key", "--force"]
    fx("model", "pack", "-i", source, "-o", "sent.pbuf", "--pipeline", "zstd+encrypted", *key)
    return fx("model", "save", "-i", "sent.pbuf", *output, *key).stdout


def run_printed_line(printed, model):
    line = next(line for line in printed.splitlines() if line.startswith("  "))
    exec(line.strip(), {"model": model, "torch": torch})


def state_of(folder):
    return {path: (path.is_symlink(), path.stat().st_mtime_ns) for path in Path(folder).rglob("*")}


@pytest.mark.parametrize("name", list(MODELS)[: None if os.environ.get("FX_ALL_MODELS") else 2])
def test_there_and_back(name):
    folder = download(name)
    cache = state_of(folder)
    fx("key", "generate", "-o", "model.key")

    model = load(name, folder)
    before = predict(name, model).detach()
    predict(name, model.train()).square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=1e-5).step()
    model.zero_grad()
    after = predict(name, model.eval()).detach()
    assert not torch.equal(after, before)
    torch.save(model.state_dict(), "trained.pt")

    through_fx("trained.pt", "--into", folder, "-o", "tuned")
    assert torch.equal(predict(name, load(name, "tuned")), after)

    # The folders lack the second names of tied weights, and have constants that the model lacks.
    for source, expected in [
        (folder, before),
        ("tuned", after),
        (folder, before),
        ("trained.pt", after),
    ]:
        run_printed_line(through_fx(source, "-o", "out.pt"), model)
        assert torch.equal(predict(name, model), expected)
    if MODELS[name][0]:
        run_printed_line(through_fx(folder, "-o", "out.safetensors"), model)
        assert torch.equal(predict(name, model), before)
        shards = ["-o", "model.safetensors", "--max-shard-size", "50MB"]
        run_printed_line(through_fx("tuned", *shards), model)
        assert torch.equal(predict(name, model), after)
    assert state_of(folder) == cache
    shutil.rmtree("tuned")
    for path in Path().iterdir():  # These are gigabytes.
        path.unlink()
