"""How the files here were made, in this folder. They are frozen: never make them again."""

import os

import numpy as np

import fx_pipelines
from support import CHUNK, dtype_named, every_dtype, fx, gaussian, proto, write_safetensors

odd = gaussian(1100, seed=1)
odd[[3, 5, 7, 11]] = np.nan, np.inf, 1e20, 0
tensors = {
    "weights": gaussian(40, 110),
    "odd": odd,
    "scales": 1 + gaussian(1030, seed=2) / 10,
    "half": gaussian(1030, seed=3).astype("f2"),
    "brain": (gaussian(1030, seed=4).view("u4") >> 16).astype("u2").view(dtype_named("BF16")),
    "double": gaussian(1030, seed=5).astype("f8"),
    "pruned": gaussian(3000, seed=6) * (gaussian(3000, seed=7) > 0.08),
    "counter": np.arange(600),
    "pattern": np.resize(gaussian(5), 3000),
    "scalar": np.array(470),
    "empty": gaussian(0, 3),
    **every_dtype(3),
}
write_safetensors("exact.safetensors", tensors)

SHARED, PAIR = ["--key-file", "shared.key"], ["--recipient", "private.key.pub", "--passphrase"]
for name, spec, keys in [
    ("zstd", "zstd", []),
    ("encrypted", "encrypted", SHARED),
    ("recipients", "zstd+encrypted", PAIR),
    ("quantize-3", "quantize:bits=3", []),
    ("quantize-dither", "quantize:bits=16,unbiased+zstd+encrypted", SHARED),
    ("quantize-bound", "quantize:max_error=0.001", []),
]:
    command = ["model", "pack", "-i", "exact.safetensors", "-o", f"good-{name}.pbuf", "--round", 7]
    fx(*command, "--pipeline", spec, *keys, env={"FX_PASSPHRASE": "version one"})

# Two chunks, and 32 lanes.
write_safetensors("long.safetensors", {"long": gaussian(CHUNK + 50)})
command = ["model", "pack", "-i", "long.safetensors", "-o", "good-long.pbuf", "--round", 7]
fx(*command, "--pipeline", "quantize:bits=1+encrypted", *SHARED)
os.remove("long.safetensors")

# As OpenFL writes it through the plug-in: each tensor alone.
pipeline, model = fx_pipelines.EncryptedPipeline(key_file="shared.key"), proto.ModelProto()
for name in ("odd", "scalar"):
    proto.add_tensor(model, name, *pipeline.forward(tensors[name]), round_number=7)
proto.write("good-federation.pbuf", model)
