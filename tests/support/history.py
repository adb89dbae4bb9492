"""Makes a small history, and reads its log without fx."""

import hashlib
from pathlib import Path

from support import fx, fx_json, gaussian, write_safetensors

FOLDER = Path("save/history")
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


def entries():
    lines = LOG.read_text().splitlines()
    return [dict(field.split("=") for field in line.split()[2:]) for line in lines]


def chained(lines):
    """A log of these lines, with both hashes of each made anew."""
    text, previous = "", "none"
    for line in lines:
        start = f"{line.split(' previous=')[0]} previous={previous}"
        previous = blake(start.encode())
        text += f"{start} hash={previous}\n"
    return text
