"""Makes a small history, and reads and writes its log without fx."""

import hashlib
from pathlib import Path

from support import fx, fx_json, gaussian, write_safetensors

FOLDER = Path("local_state/history")
LOG = FOLDER / "log.txt"


def model_of(number):
    """Each is close enough to the one before to be stored as a difference."""
    weights = gaussian(3000)
    weights[:number] += 1
    return {"secret.weight": weights}


def add(number, *options):
    path = write_safetensors(f"{number}.safetensors", model_of(number))
    return fx("history", "add", path, "--round", number, *options)


def verify(*options, status=0):
    return fx_json("history", "verify", "--json", *options, status=status)


def blake(content):
    return hashlib.blake2b(content, digest_size=32).hexdigest()


def entries(log=LOG):
    lines = log.read_text().splitlines()
    return [dict(field.split("=") for field in line.split()[2:]) for line in lines]


def chained(lines):
    """A log of these lines, with both hashes of each made anew."""
    text, previous = "", "none"
    for line in lines:
        start = f"{line.split(' previous=')[0]} previous={previous}"
        previous = blake(start.encode())
        text += f"{start} hash={previous}\n"
    return text


def write_log(metrics_of_rounds, labels=None):
    """A log as fx-history(1) describes it, without the models."""
    lines = []
    for i, metrics in enumerate(metrics_of_rounds):
        fields = [f"{i + 1} 2026-01-31T12:00:00Z round={i}"]
        fields += [f"label={labels[i]}"] if i in (labels or {}) else []
        fields += [f"metric.{name}={value}" for name, value in metrics.items()]
        fields += [f"file={i + 1:06}-round-{i}.pbuf size={1000000 + i}"]
        for name in ("fingerprint", "plan", "file-hash"):
            fields.append(f"{name}={blake(f'{name}{i}'.encode())}")
        lines.append(" ".join(fields))
    FOLDER.mkdir(parents=True, exist_ok=True)
    LOG.write_text(chained(lines))
    return LOG
