"""Wrote the files here. Run it in an empty folder, with tests/ on the path."""

from pathlib import Path

import numpy as np

from support import fingerprint_of, gaussian, pack

old = {
    "two chunks": np.resize(np.arange(-3, 4, dtype="f2") / 16, (400, 400)),
    "thin": np.resize(np.float32([0.3, -0.7, 0.1]), (9, 3000)),
}
new = {}
for name, values in old.items():
    rows, columns = values.shape
    change = gaussian(rows, 2, seed=1) @ gaussian(2, columns, seed=2) + gaussian(rows, columns) / 99
    change[5] = 0
    new[name] = (values + change * (values != 0)).astype(values.dtype)
base = pack(old, "zstd", to="base.pbuf")
packed = pack(new, "quantize:bits=0.4", "--base", base, to="factors.pbuf")
Path("fingerprint.txt").write_text(fingerprint_of(packed, "--base", base) + "\n")
Path("source.safetensors").unlink()
