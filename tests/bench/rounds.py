"""What a round of real training costs, given the one before it.

Usage, in an empty folder: PYTHONPATH=FX/tests python FX/tests/bench/rounds.py OLD NEW
"""

import json
import math
import os
import sys

from support import fx

# The rates at which the standard NNC was measured on one tensor.
TENSOR_BITS = [0.56, 1.38, 2.94]
MODEL_BITS = [0.05, 0.1, 0.25, 0.5, 1, 2, 4]
OLD, NEW, PACKED = "old.safetensors", "new.safetensors", "round.pbuf"


def fx_model(*args):
    return fx("model", *args).stdout


def take(rounds, *options):
    """Saves the pair as OLD and NEW, and returns the number of values in each tensor."""
    for source, target in zip(rounds, (OLD, NEW), strict=True):
        fx_model("save", "-i", source, "-o", target, "--force", "--no-warnings", *options)
    tensors = json.loads(fx_model("inspect", NEW, "--json"))["tensors"]
    return {tensor["name"]: math.prod(tensor["shape"]) for tensor in tensors}


def packed_size(spec, *options):
    fx_model("pack", "-i", NEW, "-o", PACKED, "--pipeline", spec, "--force", *options)
    return os.path.getsize(PACKED)


def report_exact(rounds):
    print(f"{'zstd, size %':28}{'alone':>10}{'with base':>10}")
    for dtype in "float32", "bfloat16":
        take(rounds, "--dtype", dtype)
        sizes = packed_size("zstd"), packed_size("zstd", "--base", OLD)
        print(f"{dtype:28}" + "".join(f"{100 * s / os.path.getsize(NEW):10.2f}" for s in sizes))


def report_lossy(title, counts, rates, settings=""):
    print(f"\n{title}, with the SNR of its update")
    print(f"{'':28}" + "".join(f"{column:>10}" for column in ("bytes", "bits", "SNR dB")))
    for bits in rates:
        spec = f"quantize:bits={bits}{settings}"
        size = packed_size(spec, "--base", OLD)
        errors = fx_model("diff", NEW, PACKED, "--base", OLD, "--json", "--min-snr=-1000")
        snr = json.loads(errors)["snr_db"] or math.inf
        print(f"{spec:28}{size:10}{8 * size / sum(counts.values()):10.3f}{snr:10.2f}")


def report(rounds):
    report_exact(rounds)
    counts = take(rounds)
    report_lossy("The whole model", counts, MODEL_BITS)
    largest = max(counts, key=counts.get)
    counts = take(rounds, "--include", largest)
    report_lossy(f"{largest} alone", counts, TENSOR_BITS)
    report_lossy(f"{largest} alone, through the trellis", counts, TENSOR_BITS, ",trellis")


if __name__ == "__main__":
    report(sys.argv[1:])
