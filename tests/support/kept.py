"""What the files in tests/data/v3 were made from, and how they open. Its values never change either."""

import shutil
from pathlib import Path

import numpy as np

from fx_pipelines import Sender
from support import DATA, gaussian, proto
from support.decoder import Compact, decode
from support.decoder.tensor import version_of

KEY = "--key-file", "shared.key"
SPEC = "quantize:bits=2,min_size=0+encrypted:key_file=shared.key"
WEIGHTS = {"a": 30, "b": 2.5, "c": 100}
BITS = {1: 2, 2: 2, 3: 8, 4: 8}  # By the round of masked/.


def model(number):
    tied = gaussian(16, 16) + gaussian(16, 16, seed=number + 1) / 16
    return {"embed": tied, "head": tied, "count": np.array([number], "i8")}


def trained(base, site):
    """Most of the change has rank 1, so that a basis can carry it."""
    result = dict(base, count=base["count"] + 7)
    for name in result.keys() - {"frozen", "count"}:
        shape = base[name].shape
        common = np.outer(gaussian(shape[0], seed=1), gaussian(*shape[1:] or [1], seed=2))
        change = common.reshape(shape) / common.std() + gaussian(*shape, seed=ord(site)) / 2
        result[name] = base[name] + change / 100
    return result


def write(path, arrays, number):
    """With its ties."""
    Path(path).write_bytes(Sender("zstd").send(arrays, number))


def masked_spec(site=None):
    return "masked:roster=roster,bits=8" + (f",key_file={site}.key" if site else "")


def copy_here():
    shutil.copytree(DATA / "v3", ".", dirs_exist_ok=True)
    for key in Path().rglob("*.key"):
        key.chmod(0o600)


def protos():
    """All files of the folders but keys, ledgers, the log and masked uploads."""
    files = {str(path): path.read_bytes() for path in Path().glob("*/**/*") if path.is_file()}
    return sorted(
        path for path, data in files.items() if data[:1] == b"\n" and b"fx.masked." not in data
    )


def bases_of(path):
    """The chain under a difference, from its top."""
    tensors = proto.read(path).tensors
    if version_of(tensors[0]) == 1 or not Compact(tensors).base:
        return []
    number = Compact(tensors).base_round or 0
    base = {
        "forms": "forms/base.pbuf",
        "messages": f"messages/{number}.pbuf",
        "run": f"run/history/{number + 1:06}-round-{number}.pbuf",
        "masked-run": "masked-run/first.pbuf",
    }[Path(path).parts[0]]
    return [base, *bases_of(base)]


def options_for(path):
    return [*KEY, *(f"--base={base}" for base in bases_of(path))]


def decoded(path):
    """Without fx."""
    bases = bases_of(path)
    return decode(path, "shared.key", base=decoded(bases[0]) if bases else None)
