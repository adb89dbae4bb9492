"""What a hub and a site say to each other: a note, and the coded messages that it vouches for.

The note is an exact message, bound to its round, its subject and its site. It has a digest of the
other parts, so whoever cannot forge the note cannot change or swap those either.
"""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from ._library import Error, InputError, lib
from ._messages import Pipeline, Receiver, Sender, _pipe_of, downloads, roster_size

Envelope = list[bytes]

HELLO = "hello"  # The subject of a note that only says what a site holds.
ANY_CHANNEL = ""  # Under this, a note lists the site's pretrained model.

_SIZE = struct.Struct("<Q")
_DAMAGE = ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError


def subject_down(subject: str, site: str) -> str:
    return f"to site {site!r}: {subject}"


def subject_up(subject: str, site: str) -> str:
    return f"from site {site!r}: {subject}"


def join(parts: Sequence[bytes]) -> bytes:
    return b"".join(piece for part in parts for piece in (_SIZE.pack(len(part)), part))


def split(data: bytes) -> Envelope:
    parts, at = [], 0
    while at < len(data):
        start = at + _SIZE.size
        end = start + _SIZE.unpack_from(data, at)[0] if start <= len(data) else start
        if end > len(data):
            raise InputError(f"the bytes are cut short in the part at byte {at}")
        parts.append(data[start:end])
        at = end
    return parts


class Kind(Enum):
    """What a record holds, and so how it travels."""

    MODEL = "model"
    UPDATE = "update"  # A trained model minus the one that came down.
    EXACT = "exact"
    GUESS = "guess"  # A model if it is near the last one, and otherwise exact.
    METRICS = "metrics"  # Exact, and the only kind that may go up unmasked beside a masked model.
    MASKED = "masked"  # At a hub, the place of an upload that waits for the sum. It has no arrays.


@dataclass
class Record:
    """Named arrays. A model is coded against the last one of its channel, by default its key."""

    arrays: Mapping[str, Any]
    kind: Kind = Kind.MODEL
    channel: str | None = None


@dataclass
class Parcel:
    """The contents of an envelope. `facts` is whatever JSON can hold."""

    round: int
    records: dict[str, Record] = field(default_factory=dict)
    facts: Any = None
    data: bytes = b""
    weight: float = 1


class Entry(NamedTuple):
    """What the note says of a record. Its parts are `coded` messages, and perhaps an exact one."""

    key: str
    kind: str
    order: list[int]
    channel: str = ""
    version: str = ""  # That a download leads to, or that an upload is based on.
    coded: int = 0
    exact: bool = False


@dataclass
class Note:
    round: int
    facts: Any = None
    data: bytes = b""
    weight: float = 1
    entries: list[Entry] = field(default_factory=list)
    held: dict[str, str] = field(default_factory=dict)  # The site's version of each channel.
    remarks: list[str] = field(default_factory=list)  # For the hub's log.
    asks_again: bool = False


def order_of(names: Sequence[str]) -> list[int]:
    """An app may rely on the order of its arrays. This says it in fewer bytes than the names do."""
    ranks = {name: rank for rank, name in enumerate(sorted(names))}
    return [ranks[name] for name in names]


def in_order(names: Sequence[str], order: list[int]) -> list[str]:
    if sorted(order) != list(range(len(names))):
        raise InputError(f"a record has {len(names)} arrays, and its note lists others")
    ranked = sorted(names)
    return [ranked[rank] for rank in order]


@contextmanager
def refusing_damage() -> Iterator[None]:
    """Around the use of a note, which a peer may have filled with any JSON."""
    try:
        yield
    except Error:
        raise
    except _DAMAGE as problem:
        raise InputError(f"the note is damaged, or of another release: {problem!r}") from problem


def _entry_of(row: list[Any]) -> Entry:
    entry = Entry(*row)
    if list(map(type, entry)) != [str, str, list, str, str, int, bool] or entry.coded < 0:
        raise ValueError("a record is not in order")
    return entry


def _digest(parts: Sequence[bytes]) -> bytes:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).digest()


class Seal:
    """Writes and reads notes with one pipeline. As a Pipeline it is that one, masks and all."""

    def __init__(self, pipeline: str | Pipeline) -> None:
        self._pipe = _pipe_of(pipeline)
        self.pipeline = Sender(downloads(self))  # For all but masked uploads.
        self.receiver = Receiver(self.pipeline)
        self.is_masked = roster_size(self) > 0

    def write(self, data: bytes, round: int, subject: str) -> bytes:
        return self.pipeline.exact({"note": np.frombuffer(data, np.uint8)}, round, subject)

    def read(self, message: bytes, round: int | None, subject: str) -> tuple[int, bytes]:
        arrays = self.receiver.decode(message, round, subject)
        with refusing_damage():
            return arrays.round, arrays["note"].tobytes()

    def check_masks_like(self, other: Seal, both: str) -> None:
        if self.is_masked != other.is_masked:
            raise InputError(f"{both} must both begin with 'masked', or else neither")

    def probe(self) -> bytes:
        return self.write(b"probe", 0, "")

    def opens(self, probe: bytes) -> bool:
        try:
            self.read(probe, 0, "")
        except InputError:
            return False
        return True

    def close(self, note: Note, parts: list[bytes], subject: str) -> Envelope:
        fields = [note.facts, note.weight, note.entries, note.held, note.remarks, note.asks_again]
        text = json.dumps(fields, separators=(",", ":")).encode()
        return [self.write(join([_digest(parts), text, note.data]), note.round, subject), *parts]

    def open(
        self, envelope: Sequence[bytes], round: int | None, subject: str
    ) -> tuple[Note, list[tuple[Entry, list[bytes]]]]:
        """The note, and each of its entries with the parts that belong to it."""
        if not envelope:
            raise InputError("the message is not coded: both ends must use fx_pipelines")
        sealed, *parts = envelope
        round, content = self.read(sealed, round, subject)
        with refusing_damage():
            digest, text, data = split(content)
            if digest != _digest(parts):
                raise InputError("the coded parts are not those that were sent with their note")
            facts, weight, rows, held, remarks, asks_again = json.loads(text)
            note = Note(round, facts, data, float(weight), [_entry_of(row) for row in rows])
            note.held = {channel: str(version) for channel, version in held.items()}
            note.remarks, note.asks_again = list(map(str, remarks)), bool(asks_again)
            records, at = [], 0
            for entry in note.entries:
                start, at = at, at + entry.coded + entry.exact
                records.append((entry, parts[start:at]))
            if at != len(parts):
                raise InputError(f"the note lists {at} parts, and {len(parts)} came with it")
        return note, records


def own_seal(pipeline: str | Pipeline | None, shared: Seal, site: str) -> Seal:
    """For what only one site and the hub may read and write."""
    if pipeline is None:
        return shared
    own = Seal(pipeline)
    own.check_masks_like(shared, f"the shared SPEC and that of site '{site}'")
    if not lib.fx_pipe_authenticates(own.pipeline._pipe) or shared.opens(own.probe()):
        raise InputError(
            f"site '{site}' has no secret of its own: its SPEC must end in "
            "'encrypted:key_file=FILE', with a key that is neither the shared one nor of a pair"
        )
    return own
