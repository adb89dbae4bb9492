"""Pretrained models, fetched by name, and the data that sites fine-tune them on.

A task has `tensors`, which it trains in place, a `loss` for each site and step, and a `score` on
data that no site trains on. The text is from Debian's fortunes, and the images are Fashion-MNIST.
"""

from pathlib import Path

import huggingface_hub
import numpy as np
import safetensors.torch
import torch
from torch.nn import functional

from interop.training import dataset

HELD_OUT = 8  # Rows of each topic.


def rows_of(topic, name, length):
    import transformers

    text = Path("/usr/share/games/fortunes", topic).read_text(errors="replace")[:100_000]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids)
    rows = tokens[: len(tokens) // length * length].view(-1, length)
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]


class Decoder:
    """Each site predicts the next token in a topic of its own. The score is a loss."""

    name, sites, rounds, rate = "distilbert/distilgpt2", ("computers", "politics"), 5, 5e-5
    length, batch = 128, 2

    def __init__(self):
        torch.manual_seed(0)
        self.net = self.network().eval()
        self.tensors = {name: p for name, p in self.net.named_parameters() if p.requires_grad}
        self.rows = {site: rows_of(site, self.name, self.length) for site in self.sites}

    def network(self):
        import transformers

        return transformers.AutoModelForCausalLM.from_pretrained(self.name)

    def loss_on(self, rows):
        return self.net(rows, labels=rows).loss

    def loss(self, site, step):
        return self.loss_on(self.rows[site][HELD_OUT + step * self.batch :][: self.batch])

    def score(self):
        rows = [row for site in self.sites for row in self.rows[site][:HELD_OUT]]
        return np.mean([float(self.loss_on(row[None])) for row in rows])


class Encoder(Decoder):
    """Learns to match the two halves of a passage, as sentence embeddings are trained."""

    name, length, batch = "sentence-transformers/all-MiniLM-L6-v2", 24, 6

    def network(self):
        import transformers

        return transformers.AutoModel.from_pretrained(self.name, add_pooling_layer=False)

    def loss_on(self, rows):
        halves = self.net(rows.reshape(2 * len(rows), -1)).last_hidden_state.mean(1)
        halves = functional.normalize(halves)
        return functional.cross_entropy(20 * halves[::2] @ halves[1::2].T, torch.arange(len(rows)))

    def score(self):
        return np.mean([float(self.loss_on(rows[:HELD_OUT])) for rows in self.rows.values()])


class Adapter(Encoder):
    rate = 5e-4

    def network(self):
        import peft

        config = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
        return peft.get_peft_model(super().network(), config)


class ResNet:
    """Four fifths of a site's images are of its own classes. The score is an accuracy."""

    name, sites, rounds, rate = "timm/resnet18.a1_in1k", ("a", "b", "c"), 8, 1e-3
    batch, tested = 32, 4000
    side = 36  # With 32 or less, most of the last block's weights would see only padding.

    def __init__(self):
        path = huggingface_hub.hf_hub_download(self.name, "model.safetensors")
        tensors = {k: x.clone() for k, x in safetensors.torch.load_file(path).items()}
        tensors |= {"fc.weight": torch.zeros(10, 512), "fc.bias": torch.zeros(10)}
        self.tensors = {
            name: x.requires_grad_("running" not in name)
            for name, x in tensors.items()
            if x.is_floating_point()
        }
        random, labels = np.random.default_rng(0), dataset("train")[1]
        strays = random.random(len(labels)) < 0.3
        owners = np.where(strays, random.integers(3, size=len(labels)), labels * 3 // 10)
        self.indices = {site: np.flatnonzero(owners == i) for i, site in enumerate(self.sites)}

    def forward(self, images, training):
        t = self.tensors

        def layer(x, conv, norm, stride=1):
            kernel = t[f"{conv}.weight"]
            x = functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2)
            parts = ("running_mean", "running_var", "weight", "bias")
            return functional.batch_norm(x, *(t[f"{norm}.{part}"] for part in parts), training)

        x = (torch.tensor(images).view(-1, 1, 28, 28).float() - 73) / 90
        x = functional.interpolate(x, self.side, mode="bilinear").expand(-1, 3, -1, -1)
        x = functional.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
        for block in (f"layer{stage}.{number}" for stage in "1234" for number in "01"):
            shrinks = f"{block}.downsample.0.weight" in t
            y = layer(x, f"{block}.conv1", f"{block}.bn1", 1 + shrinks).relu()
            if shrinks:
                x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
            x = (x + layer(y, f"{block}.conv2", f"{block}.bn2")).relu()
        return functional.linear(x.mean((2, 3)), t["fc.weight"], t["fc.bias"])

    def loss(self, site, step):
        chosen = self.indices[site][step * self.batch :][: self.batch]
        images, labels = (values[chosen] for values in dataset("train"))
        return functional.cross_entropy(self.forward(images, True), torch.tensor(labels).long())

    def score(self):
        images, labels = (values[: self.tested] for values in dataset("t10k"))
        scores = torch.cat([self.forward(part, False) for part in np.split(images, 40)])
        return np.mean(scores.argmax(1).numpy() == labels)


TASKS = {"decoder": Decoder, "encoder": Encoder, "resnet": ResNet, "adapter": Adapter}
