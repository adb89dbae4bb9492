"""LoRA adapters: what their average costs beside PEFT's merge, and what it does for distilgpt2.

Run it in an empty folder, with `time`, `peft` or `train`. Training needs distilgpt2 in the Hugging
Face cache, and Debian's fortunes.
"""

import json
import resource
import shlex
import sys
import time
from pathlib import Path

import numpy as np
from commands import timed

from support import FX, fx, gaussian, read_safetensors, write_safetensors

SITES, RANK, BLOCKS, WIDTH, WIDE = 10, 16, 32, 4096, 11008
LAYERS = dict.fromkeys("qkvo", (WIDTH, WIDTH)) | {
    "gate": (WIDE, WIDTH),
    "up": (WIDE, WIDTH),
    "down": (WIDTH, WIDE),
}
WEIGHTS = "adapter_model.safetensors"


def write_adapter(folder, tensors, config):
    Path(folder).mkdir(exist_ok=True)
    write_safetensors(f"{folder}/{WEIGHTS}", tensors)
    Path(folder, "adapter_config.json").write_text(json.dumps(config))


def time_fx():
    noise, rng = gaussian(1 << 22) / 50, np.random.default_rng(0)

    def some(*shape):
        return noise[rng.integers(1 << 21) :][: np.prod(shape)].reshape(shape)

    for site in range(SITES):
        tensors = {}
        for block in range(BLOCKS):
            for layer, (rows, columns) in LAYERS.items():
                stem = f"base_model.model.layers.{block}.{layer}"
                tensors[f"{stem}.lora_A.weight"] = some(RANK, columns)
                tensors[f"{stem}.lora_B.weight"] = some(rows, RANK)
        write_adapter(f"site-{site}", tensors, {"peft_type": "LORA", "r": RANK, "lora_alpha": 32})
    command = f"{shlex.quote(str(FX))} model aggregate site-? -o out/{WEIGHTS} --threads 2"
    for _ in range(3):
        print("seconds, CPU seconds and peak KiB:", *timed(command, f"out/{WEIGHTS}")[:3])
        Path("out/adapter_config.json").unlink()


def time_peft():
    """One square layer. Its cost is an SVD of the whole product, so the wide ones take longer."""
    import peft
    import torch

    torch.set_num_threads(1)
    config = peft.LoraConfig(r=RANK, target_modules=["0"], init_lora_weights=False)
    names = [f"site{site}" for site in range(SITES)]
    model = peft.get_peft_model(
        torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH)), config, names[0]
    )
    for name in names[1:]:
        model.add_adapter(name, config)
    start = time.process_time()
    model.add_weighted_adapter(names, [1 / SITES] * SITES, "merged", "svd", svd_rank=RANK)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(
        f"PEFT's svd, one layer of 224: {time.process_time() - start:.1f} CPU seconds, {peak} MiB"
    )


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
    {"time": time_fx, "peft": time_peft, "train": train}[sys.argv[1]]()
