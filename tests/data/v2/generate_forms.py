"""How the files in forms/ were made, to hold every form of a chunk that the others lack.

Run after generate.py, in the same way. They too are never made again.
"""

import json
from pathlib import Path

import numpy as np

from support import fingerprint_of, gaussian, pack
from support.decoder.casts import bfloat16

old = {
    "matrix": bfloat16(gaussian(64, 96)),
    "frozen": gaussian(9),
    "faint": gaussian(600),
    "shifted": gaussian(600).astype("f2"),
    "odd": gaussian(600),
    "steps": np.arange(200) * 1000,
}
scales = np.exp(25 * gaussian(64, 1, seed=1) + 25 * gaussian(96, seed=2))
new = {
    "matrix": bfloat16(gaussian(64, 96) + gaussian(64, 96, seed=3) * scales / 5),
    "frozen": old["frozen"],
    "faint": old["faint"] + gaussian(600, seed=4) / 1e5,
    "shifted": old["shifted"] + gaussian(600, seed=5).astype("f2") / 50 + np.float16(0.05),
    "odd": np.float32([np.nan, np.inf, 1e30, *(old["odd"] + gaussian(600, seed=6) / 50)[3:]]),
    "steps": old["steps"] + 7,
    "added": gaussian(5),
}
SPECS = {
    "exact": "zstd",
    "low-rate": "quantize:bits=1,min_size=0",
    "bounded": "quantize:max_error=1e-4,min_size=0",
    "dither": "quantize:max_error=1e-3,min_size=0,unbiased",
    "trellis": "quantize:bits=3,min_size=0,trellis",
}

Path("forms").mkdir()
base = "--base", pack(old, "zstd", "--round", 300, to="forms/base.pbuf")
for name, spec in SPECS.items():
    pack(new, spec, *base, "--round", 301, to=f"forms/{name}.pbuf")
long = gaussian(130, 129) * np.exp(25 * gaussian(130, 1, seed=1)).astype("f4")
long[::40, 3] = np.nan
pack({"long": long}, "quantize:bits=1,trellis", *base, "--round", 301, to="forms/split.pbuf")
Path("source.safetensors").unlink()

record = Path("fingerprints.json")
hashes = {str(path): fingerprint_of(path, *base) for path in sorted(Path("forms").iterdir())}
record.write_text(json.dumps(json.loads(record.read_text()) | hashes, indent=1) + "\n")
