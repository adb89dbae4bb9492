"""How these files were made. They are never made again: a later format gets a folder of its own.

Run in this folder, with FX set and tests/ on PYTHONPATH.
"""

import json
from pathlib import Path

import numpy as np

from support import fx, gaussian, write_safetensors

KEY = ["--key-file", "shared.key"]
BASE = ["--base", "old.safetensors"]


def model(seed):
    scales = 2 ** gaussian(48, 1, seed=9)
    update = gaussian(48, 64, seed=seed) * scales * np.float32(seed / 50)
    return {"w": gaussian(48, 64) * scales + update, "b": gaussian(8), "steps": np.array(seed)}


def pack(name, spec, *options):
    fx("model", "pack", "-i", "new.safetensors", "-o", f"{name}.pbuf", "--pipeline", spec, *options)


fx("key", "generate", "-o", "shared.key")
fx("key", "generate", "-o", "signing.key", "--sign")
write_safetensors("old.safetensors", model(0))
write_safetensors("new.safetensors", model(1), {"note": "version two"})
pack("low-rate", "quantize:bits=0.9")
pack("trellis", "quantize:bits=4,trellis=true")
pack("exact-difference", "zstd", *BASE)
pack("lossy-difference", "quantize:bits=2+encrypted", *BASE, *KEY, "--residual", "residual")
step = ["--optimizer", "adam", "--state", "optimizer-state", "--pipeline", "zstd"]
fx("model", "aggregate", "new.safetensors", *BASE, *step, "-o", "stepped.pbuf")
for number, name in enumerate(["old.safetensors", "new.safetensors", "lossy-difference.pbuf"]):
    fx("history", "add", name, "--round", number, "--metric", f"accuracy=0.{number}", *KEY)
fx("history", "sign", "--sign-key", "signing.key", *KEY)
Path("signing.key").unlink()

names = [*sorted(map(str, Path().glob("*.pbuf"))), "residual", "optimizer-state", "@0", "@1", "@2"]
hashes = {name: fx("model", "hash", name, *BASE, *KEY).stdout.split()[0] for name in names}
Path("fingerprints.json").write_text(json.dumps(hashes, indent=1) + "\n")
