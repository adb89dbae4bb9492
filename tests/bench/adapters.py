"""LoRA adapters: what their average does for distilgpt2, beside that of padded factors.

Run it in an empty folder. It needs distilgpt2 from Hugging Face, and Debian's fortunes.
"""

import json
from pathlib import Path

import numpy as np

from support import fx, read_safetensors, write_safetensors

WEIGHTS = "adapter_model.safetensors"


def write_adapter(folder, tensors, config):
    Path(folder).mkdir(exist_ok=True)
    write_safetensors(f"{folder}/{WEIGHTS}", tensors)
    Path(folder, "adapter_config.json").write_text(json.dumps(config))


def padded_average(folders, rank):
    """The sites have one scale, which favours this method."""
    sites = [read_safetensors(f"{folder}/{WEIGHTS}") for folder in folders]

    def padded(name, x):
        room = (0, rank - min(x.shape))
        return np.pad(x, [room, (0, 0)] if "lora_A" in name else [(0, 0), room])

    return {name: np.mean([padded(name, site[name]) for site in sites], 0) for name in sites[0]}


def train(steps=10, length=32, batch=4):
    import peft
    import torch
    import transformers

    torch.set_num_threads(1)
    name, ranks = "distilbert/distilgpt2", {"science": 4, "law": 8, "computers": 16}
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    held_out = []
    for topic, rank in ranks.items():
        torch.manual_seed(rank)
        text = Path("/usr/share/games/fortunes", topic).read_text()[:40000]
        tokens = torch.tensor(tokenizer(text, verbose=False).input_ids)
        rows = tokens[: len(tokens) // length * length].view(-1, length)
        rows = rows[torch.randperm(len(rows))]
        held_out.append(rows[-12:])
        config = peft.LoraConfig(
            r=rank, lora_alpha=2 * rank, target_modules="all-linear", fan_in_fan_out=True
        )
        site = peft.get_peft_model(model, config).train()
        optimizer = torch.optim.AdamW([p for p in site.parameters() if p.requires_grad], 1e-3)
        for x in rows[: steps * batch].split(batch):
            site(input_ids=x, labels=x).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        site.save_pretrained(topic)
        model = site.unload()

    print(fx("model", "aggregate", *ranks, "-o", "products").stdout)
    fx("model", "aggregate", *ranks, "--rank=full", "-o", "full")
    widest = json.loads(Path("computers/adapter_config.json").read_text())
    write_adapter("padded", padded_average(ranks, widest["r"]), widest)
    with torch.no_grad():
        x = torch.cat(held_out)
        print(f"no adapter: {model.eval()(input_ids=x, labels=x).loss:.3f}")
        for folder in ("padded", "products", "full"):
            tuned = peft.PeftModel.from_pretrained(model, folder).eval()
            print(f"{folder}: {tuned(input_ids=x, labels=x).loss:.3f}")
            model = tuned.unload()


if __name__ == "__main__":
    train()
