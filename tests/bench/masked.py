"""What masked sums cost in accuracy and traffic, by files, beside the exact run.

Run it with a Python that has PyTorch. TASK is `adam`, `sgd` or `decoder`, and BITS may be `exact`:
`PYTHONPATH=tests python tests/bench/masked.py build/fx TASK SITES SEED BITS...`
"""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import finetune
import numpy as np
import safetensors.numpy
import tasks
import torch
from torch import nn

from interop.training import dataset


class Fashion:
    """A small CNN. The sites' shares of each class are drawn apart, and a site weighs as many
    images as it has. The score is an accuracy, which is averaged over the last rounds."""

    rounds, scored, steps, batch = 20, 3, 25, 32

    def __init__(self, optimizer, sites, seed):
        self.random = np.random.default_rng(seed)
        torch.manual_seed(seed)
        self.net = nn.Sequential(
            *(nn.Conv2d(1, 16, 3, 2), nn.ReLU(), nn.Conv2d(16, 64, 3, 2), nn.ReLU(), nn.Flatten()),
            *(nn.Linear(2304, 128), nn.ReLU(), nn.Linear(128, 10)),
        )
        self.tensors = dict(self.net.named_parameters())
        labels = dataset("train")[1]
        bounds = self.random.dirichlet([0.5] * sites, 10).cumsum(1)[labels, :-1]
        owners = (self.random.random((len(labels), 1)) > bounds).sum(1)
        self.indices = [np.flatnonzero(owners == site) for site in range(sites)]
        self.weights = [len(own) for own in self.indices]
        kind, rate = {"adam": (torch.optim.Adam, 1e-3), "sgd": (torch.optim.SGD, 0.1)}[optimizer]
        self.optimizers = [kind(self.net.parameters(), rate, fused=True) for _ in range(sites)]

    def forward(self, part, chosen):
        images, labels = (torch.tensor(values[chosen]) for values in dataset(part))
        return self.net((images.view(-1, 1, 28, 28) / 255) - 0.286), labels.long()

    def train(self, model, site, _number):
        finetune.load(self, model)
        for chosen in self.random.choice(self.indices[site], (self.steps, self.batch)):
            self.optimizers[site].zero_grad()
            nn.functional.cross_entropy(*self.forward("train", chosen)).backward()
            self.optimizers[site].step()
        return finetune.weights_of(self)

    def score(self):
        parts = (self.forward("t10k", chosen) for chosen in np.arange(10000).reshape(40, -1))
        return 100 * np.mean([(scores.argmax(1) == labels).numpy() for scores, labels in parts])


class Decoder(tasks.Decoder):
    scored = 1

    def __init__(self, sites):
        self.sites = ("computers", "politics", "science", "people", "work")[:sites]
        self.weights = [1] * sites
        super().__init__()

    def train(self, model, site, number):
        return finetune.train(self, model, self.sites[site], finetune.steps_of(number))


class Exact:
    def __init__(self, task):
        self.task = task

    def next_model(self, model, number):
        shares = [weight / sum(self.task.weights) for weight in self.task.weights]
        mean = dict.fromkeys(model, 0)
        for site, share in enumerate(shares):
            for name, values in self.task.train(model, site, number).items():
                mean[name] += share * values
        return mean

    def traffic(self, _size):
        return ""


class Masked:
    """Keeps its files in the working folder."""

    def __init__(self, task, program, bits):
        self.task, self.program, self.bits = task, program, bits
        self.uploads, self.map_size = [], 0
        self.sites = range(len(task.weights))
        for site in self.sites:
            self.fx(f"key generate --pair -o {site}.key")
        Path("roster").write_text("".join(key.read_text() for key in Path().glob("*.pub")))
        safetensors.numpy.save_file(finetune.weights_of(task), "plain.safetensors")
        self.fx("model pack -i plain.safetensors -o base.pbuf --pipeline zstd")

    def fx(self, words):
        subprocess.run([self.program, *words.split()], check=True, stdout=subprocess.DEVNULL)

    def next_model(self, model, number):
        step = f"--base base.pbuf --round {number + 1} --force"
        for site, weight in enumerate(self.task.weights):
            safetensors.numpy.save_file(self.task.train(model, site, number), "plain.safetensors")
            self.fx(
                f"model pack -i plain.safetensors -o {site}.up.pbuf {step} --weight {weight} "
                f"--pipeline masked:roster=roster,bits={self.bits} --key-file {site}.key "
                f"--residual {site}.state"
            )
        self.uploads.append(Path("0.up.pbuf").stat().st_size)
        uploads = " ".join(f"{site}.up.pbuf" for site in self.sites)
        self.fx(f"model aggregate {uploads} {step} -o next.pbuf --pipeline zstd")
        Path("next.pbuf").replace("base.pbuf")
        self.fx("model save -i base.pbuf -o plain.safetensors --force")
        return safetensors.numpy.load_file("plain.safetensors")

    def traffic(self, size):
        """The map's size is what a difference of the last model from itself needs beyond one that
        has no map."""
        sizes = []
        for model in "base.pbuf", "plain.safetensors":
            self.fx(f"model pack -i {model} --base plain.safetensors -o down.pbuf --force")
            sizes.append(Path("down.pbuf").stat().st_size)
        first, later, stored = self.uploads[0], max(self.uploads[1:]), sizes[0] - sizes[1]
        return (
            f"  bits a value: first {32 * first / size:.1f}, later {32 * later / size:.3f}"
            f" (1/{size / later:.1f}), map {32 * stored / size:.2f}"
        )


def run(task, federation):
    model, scores = finetune.weights_of(task), []
    for number in range(task.rounds):
        model = federation.next_model(model, number)
        if number >= task.rounds - task.scored:
            scores.append(finetune.score(task, model))
    return f"{np.mean(scores):.4f}{federation.traffic(sum(x.nbytes for x in model.values()))}"


def main(program, name, sites, seed, *rates):
    torch.set_num_threads(1)
    program = Path(program).resolve()
    for bits in rates:
        task = Decoder(int(sites)) if name == "decoder" else Fashion(name, int(sites), int(seed))
        start = finetune.score(task, finetune.weights_of(task))
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            federation = Exact(task) if bits == "exact" else Masked(task, program, bits)
            result = run(task, federation)
        print(f"{name} {sites} {seed} {bits:>5}: from {start:.4f} to {result}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
