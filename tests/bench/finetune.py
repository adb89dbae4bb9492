"""Sites fine-tune a pretrained model through Hub and Site, with both ways coded.

It prints the score before and after, for each SPEC or `exact`. Run it with a Python that has PyTorch:
`PYTHONPATH=tests:pipelines/python FX_LIBRARY=build/libfx.so python tests/bench/finetune.py TASK SPEC...`
"""

import sys

import numpy as np
import torch
from tasks import TASKS

STEPS = 5


def weights_of(task):
    return {name: x.detach().numpy().copy() for name, x in task.tensors.items()}


@torch.no_grad()
def load(task, model):
    for name, x in task.tensors.items():
        x.numpy(force=True)[...] = model[name]


def train(task, model, site, steps):
    load(task, model)
    trained = [x for x in task.tensors.values() if x.requires_grad]
    optimizer = torch.optim.AdamW(trained, task.rate, fused=True)
    for step in steps:
        task.loss(site, step).backward()
        optimizer.step()
        optimizer.zero_grad()
    return weights_of(task)


def steps_of(number):
    return range(number * STEPS, (number + 1) * STEPS)


@torch.no_grad()
def score(task, model):
    load(task, model)
    return task.score()


def exact_run(task, model, rounds):
    for number in range(rounds):
        trained = [train(task, model, site, steps_of(number)) for site in task.sites]
        model = {name: sum(each[name] for each in trained) / len(trained) for name in model}
    return model


def coded_run(task, model, spec):
    """Returns the last model, and the sizes of the uploads and of the downloads after the first."""
    from fx_pipelines.federation import Hub, Site

    hub, sites, up, down = Hub(spec), [Site(spec, name) for name in task.sites], [], []
    for number in range(task.rounds):
        hub.publish(model, number)
        received = []
        for site in sites:
            download = hub.download(site.version)
            start = dict(site.accept(download))
            upload = site.upload(train(task, start, site.name, steps_of(number)), number)
            received.append(hub.receive(upload, number, site.name))
            up.append(len(upload))
            down.append(len(download.to_bytes()))
        model = {
            name: old + sum(each[name] - old for each in received) / len(received)
            for name, old in start.items()
        }
    return model, up, down[len(sites) :]


def main(name, *specs):
    task = TASKS[name]()
    first = weights_of(task)
    size = sum(values.nbytes for values in first.values())
    print(f"{'at the start':24}{score(task, first):.4f}", flush=True)
    for spec in specs:
        if spec == "exact":
            model, traffic = exact_run(task, first, task.rounds), ""
        else:
            model, up, down = coded_run(task, first, spec)
            traffic = f"  up 1/{size / np.mean(up):.0f}, down 1/{size / np.mean(down):.0f}"
        print(f"{spec:24}{score(task, model):.4f}{traffic}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
