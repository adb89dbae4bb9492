"""Seeded changes to an envelope. Each is refused with an InputError, or gives a sound parcel."""

import contextlib
import hashlib
import json
import random

import numpy as np
import pytest

from fx_pipelines import InputError, Receiver, Sender
from fx_pipelines.federation import Hub, Kind, Parcel, Record, Site, join, split
from support import gaussian

SPEC, MODEL = "quantize:bits=2", {"w": gaussian(40, 40), "b": gaussian(9)}
ODD = [None, True, -1, 0, 2, 10**400, 0.5, float("nan"), "", "\0", "\ud800", "update", [], [[]], {}]


def parcel(arrays):
    return Parcel(0, {"model": Record(arrays), "more": Record({"n": np.arange(3)}, Kind.EXACT)})


@pytest.fixture(params=["down", "up"])
def way(request):
    """An envelope, and what takes it and uses all that it holds."""
    hub, site = Hub(SPEC, rebase=True, table=True), Site(SPEC, "a")
    down = hub.pack("a", parcel(MODEL), "train")
    site.unpack(down, "train")
    up = site.pack(parcel({name: array * 1.1 for name, array in MODEL.items()}), "train")

    def take(envelope):
        if request.param == "down":
            got = site.unpack(envelope, "train")
            site.hello()
        else:
            got = hub.unpack("a", envelope, "train")
            hub.end_round()
        for key, record in got.records.items():
            assert isinstance(key, str) and isinstance(record.channel or "", str)
            dict(record.arrays)

    return down if request.param == "down" else up, take


def test_changed_bytes_are_refused(way):
    (envelope, take), chance = way, random.Random(1)
    for _ in range(300):
        data = bytearray(join(envelope))
        at = chance.randrange(chance.choice([8, len(envelope[0]) + 16, len(data)]))
        if chance.random() < 0.3:
            del data[at : at + chance.choice([1, 8, len(data)])]
        else:
            data[at] ^= chance.randrange(1, 256)
        with pytest.raises(InputError):
            take(split(bytes(data)))


def changed(value, chance):
    if not value or not isinstance(value, (list, dict)) or chance.random() < 0.1:
        return chance.choice(ODD)
    copy = value.copy()
    at = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    copy[at] = changed(value[at], chance)
    return copy


def test_a_peer_may_seal_any_note(way):
    ((sealed, *parts), take), chance = way, random.Random(2)
    note = Receiver(SPEC).decode(sealed)
    _, text, data = split(note["note"].tobytes())
    for _ in range(600):
        given = parts if chance.random() < 0.9 else chance.choices(parts, k=chance.randrange(4))
        digest = hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in given)).digest()
        content = join([digest, json.dumps(changed(json.loads(text), chance)).encode(), data])
        resealed = Sender(SPEC).exact({"note": np.frombuffer(content, np.uint8)}, 0, note.subject)
        with contextlib.suppress(InputError):
            take([resealed, *given])
