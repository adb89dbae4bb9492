"""How these files were made, with release 2. They are never made again.

Run in this folder, with FX and FX_LIBRARY set, and with tests/ and the module on PYTHONPATH.
Each state has seen rounds 1 and 2. expected.json has the checksums of what release 2 went on to give.
"""

import json
import shutil
from pathlib import Path

import numpy as np

from fx_pipelines import Optimizer, Receiver, Sender, Snapshot, average
from fx_pipelines.federation import Hub, Site
from support import fx, gaussian, write_safetensors

LOSSY = "quantize:bits=2,min_size=0"
KEY = ["--key-file", "shared.key"]
expected = {}


def model(number):
    weights = gaussian(16, 16) + gaussian(16, 16, seed=number + 1) / 16
    return {"w": weights, "steps": np.array(number)}


def pack(state, sealed, number):
    given = ["-i", f"{number}.safetensors", "--base", f"{number - 1}.safetensors", *KEY]
    spec = ["--pipeline", LOSSY + sealed, "--round", number]
    fx("model", "pack", *given, *spec, "--residual", state, "-o", "out.pbuf", "--force")
    return fx("model", "hash", "out.pbuf", *given[2:]).stdout[:16]


def step(state, sealed, number):
    base = "0.safetensors" if number == 1 else f"stepped-{number - 1}.safetensors"
    given = [f"{number}.safetensors", "--base", base, "--pipeline", "zstd" + sealed, *KEY]
    how = ["--optimizer", "adam", "--state", state]
    fx("model", "aggregate", *given, *how, "-o", "out.pbuf", "--force")
    fx("model", "save", "-i", "out.pbuf", "-o", f"stepped-{number}.safetensors", "--force", *KEY)
    return fx("model", "hash", "out.pbuf", *KEY).stdout[:16]


fx("key", "generate", "-o", "shared.key")
for number in range(4):
    write_safetensors(f"{number}.safetensors", model(number))

for suffix, sealed in [("", ""), ("-encrypted", "+encrypted:key_file=shared.key")]:
    for name, run in [("residual", pack), ("adam", step)]:
        results = [run(name + suffix, sealed, number) for number in (1, 2)]
        shutil.copy(name + suffix, "copy")
        expected[name + suffix] = {"repeat": results[-1], "next": run("copy", sealed, 3)}

    spec = LOSSY + sealed
    sender, receiver = Sender(spec), Receiver(spec)
    hub, site = Hub(spec), Site(spec, "north")
    optimizers = {
        "adam": Optimizer("adam", pipeline=spec),
        "sgd": Optimizer("sgd", momentum=0.9, pipeline=spec),
    }
    for number in range(3):
        receiver.receive(sender.send(model(number), number, "the subject"))
        hub.publish(model(0), number)
        site.accept(hub.download(site.version))
        site.upload(model(number), number)
        for each in optimizers.values():
            average([model(number + 1)], base=model(number), optimizer=each)
    for name, each in {"sender": sender, "receiver": receiver, "site": site, **optimizers}.items():
        Path(f"library-{name}{suffix}").write_bytes(each.save())

    expected[f"library-receiver{suffix}"] = {"base": receiver.checksum}
    expected[f"library-sender{suffix}"] = {
        "next": receiver.receive(sender.send(model(3), 3)).checksum
    }
    expected[f"library-site{suffix}"] = {
        "version": site.version,
        "next": hub.receive(site.upload(model(3), 3), 3, "north").checksum,
    }
    for name, each in optimizers.items():
        result, _ = average([model(0)], base=Snapshot(model(3)), optimizer=each)
        expected[f"library-{name}{suffix}"] = {"next": result.checksum}

for name in ("copy", "out.pbuf", "stepped-3.safetensors"):
    Path(name).unlink()
Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
