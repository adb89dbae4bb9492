"""How the folders here were made. They are never made again.

Run in this folder, with FX and FX_LIBRARY set, and with tests/ and the module on PYTHONPATH.
The keys protect nothing. fingerprints.json has that of every model and state in the folders.
"""

import json
import os
from pathlib import Path

import numpy as np

from fx_pipelines import Optimizer, Receiver, Sender, average
from fx_pipelines.federation import Hub, Site
from support import fingerprint_of, fx, gaussian, load, pack
from support.decoder.casts import bfloat16
from support.kept import (
    BITS,
    KEY,
    SPEC,
    WEIGHTS,
    masked_spec,
    model,
    options_for,
    protos,
    trained,
    write,
)
from support.masked_files import upload
from support.roster import new_roster


def forms():
    weights = np.resize(gaussian(61), (96, 90))
    moved = weights + gaussian(96, 90, seed=1) / 300
    moved[3, :3] = np.nan, np.inf, -1e4
    uneven = gaussian(40, 61)
    uneven[::9] /= 1000
    uneven[:, ::7] /= 300
    uneven[5] = 0

    def in_each_dtype(values):
        return {"f32": values, "f16": values.astype("f2"), "bf16": bfloat16(values)}

    base = "--base", pack(in_each_dtype(weights), "zstd", to="forms/base.pbuf")
    pack(in_each_dtype(moved), "zstd", *base, to="forms/steps.pbuf")
    pack(in_each_dtype(moved), "quantize:bits=2+encrypted", *base, *KEY, to="forms/bound.pbuf")
    for name, settings in ("plain", ""), ("dither", ":unbiased"), ("trellis", ":trellis"):
        pack({"w": uneven}, f"quantize{settings}", to=f"forms/lifts-{name}.pbuf")


def states():
    """Each has seen rounds 1 and 2."""
    sender, receiver = Sender(SPEC, state="states/sender"), Receiver(SPEC)
    optimizer = Optimizer("yogi", pipeline=SPEC)
    for number in range(3):
        message = sender.send(model(number), number, "the subject")
        receiver.receive(message)
        Path(f"messages/{number}.pbuf").write_bytes(message)
        write(f"states/{number}.pbuf", model(number), number)
    for number in 1, 2:
        average([model(number)], base=model(number - 1), optimizer=optimizer)
        given = f"states/{number}.pbuf", "--base", f"states/{number - 1}.pbuf", "--force"
        lossy = "--pipeline", "quantize:bits=2,min_size=0", "--residual", "states/residual"
        fx("model", "pack", "-i", *given, *lossy, "-o", "out.pbuf")
        step = "--pipeline", "zstd", "--optimizer", "adam", "--state", "states/adam"
        fx("model", "aggregate", *given, *step, "-o", "out.pbuf")
    Path("states/receiver").write_bytes(receiver.save())
    Path("states/yogi").write_bytes(optimizer.save())


def run():
    """It stops in round 2, when the site has sent its update."""
    hub = Hub(SPEC, state="run/hub", history="run/history")
    site = Site(SPEC, "north", state="run/north")
    for number in range(3):
        hub.publish(model(number), number)
        site.accept(hub.download(site.version))
        hub.receive(site.upload(model(number + 1), number), number, "north")


def masked():
    """New bits make a first round, so rounds 1 and 3 are such; 2 is projected, and 4 is dense."""
    os.chdir("masked")
    new_roster(WEIGHTS)
    first = model(0) | {"large": gaussian(48, 48), "frozen": gaussian(20), "few": gaussian(5)}
    write("0.pbuf", first, 0)
    for number, bits in BITS.items():
        base, settings = f"{number - 1}.pbuf", f"roster=roster,bits={bits}"
        uploads = [f"{site}{number}.pbuf" for site in WEIGHTS]
        for (site, weight), to in zip(WEIGHTS.items(), uploads):
            upload(site, trained(load(base), site), base, number, weight, settings, to)
        fx("model", "aggregate", *uploads, "--base", base, "-o", f"{number}.pbuf")
    for name in WEIGHTS:
        Path(f"{name}3.pbuf").unlink()
    os.chdir("..")


def masked_run():
    """It stops in round 1, when all sites have sent their uploads."""
    os.chdir("masked-run")
    new_roster(WEIGHTS)
    hub = Hub(masked_spec(), state="hub")
    sites = {name: Site(masked_spec(name), name, state=name) for name in WEIGHTS}
    latest = model(0)
    write("first.pbuf", latest, 0)
    for number in range(2):
        hub.publish(latest, number)
        for name, site in sites.items():
            start = site.accept(hub.download(site.version))
            sent = site.upload(trained(start, name), number, weight=WEIGHTS[name])
            hub.collect(sent, number, name)
        latest = hub.sum(WEIGHTS).model if number == 0 else None
    os.chdir("..")


for folder in "forms", "messages", "states", "run", "masked", "masked-run":
    Path(folder).mkdir()
fx("key", "generate", "-o", "shared.key")
for make in forms, states, run, masked, masked_run:
    make()
for path in [Path("out.pbuf"), *Path().rglob("*.safetensors")]:
    path.unlink()
hashes = {path: fingerprint_of(path, *options_for(path)) for path in protos()}
Path("fingerprints.json").write_text(json.dumps(hashes, indent=1) + "\n")
