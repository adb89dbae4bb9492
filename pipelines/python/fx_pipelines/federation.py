"""Who needs which message in a federation, with no framework in it. libfx does the coding.

A Hub publishes each round's model once. A Site says which version it holds, and gets whatever leads
from there to the latest. Every message names its base by checksum, so a site that holds another
model than the hub thinks fails with MissingBaseError, and then asks for the whole one.
"""

from __future__ import annotations

import secrets
import struct
import threading
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from numpy.typing import ArrayLike

from ._library import InputError, MissingBaseError
from ._messages import Pipeline, Receiver, Sender, Snapshot, _snapshot_of

__all__ = ["Download", "Hub", "Site"]

NO_VERSION = ""
_SIZE = struct.Struct("<Q")
# Release 2 joined a site's version, of one of these lengths, to its state.
_OLD_SITE_STARTS = (_SIZE.pack(0), _SIZE.pack(16))


def _join(*parts: bytes) -> bytes:
    return b"".join(piece for part in parts for piece in (_SIZE.pack(len(part)), part))


def _split(data: bytes) -> list[bytes]:
    parts, at = [], 0
    while at < len(data):
        start = at + _SIZE.size
        end = start + _SIZE.unpack_from(data, at)[0] if start <= len(data) else start
        if end > len(data):
            raise InputError(f"the bytes are cut short in the part at byte {at}")
        parts.append(data[start:end])
        at = end
    return parts


def _upload_subject(channel: str, sender: str) -> str:
    return f"{channel} from site {sender}"


def _download_subject(channel: str, version: str) -> str:
    return f"{channel} from the hub, version {version}"


def _shapes(model: Snapshot) -> dict[str, tuple[int, ...]]:
    return {name: tuple(array.shape[: array.rank]) for name, array in model._arrays.items()}


def _can_follow(model: Snapshot, base: Snapshot | None) -> bool:
    """An array that the base lacks would be coded whole, at a rate meant for differences."""
    return base is not None and _shapes(model).items() <= _shapes(base).items()


@dataclass(frozen=True)
class Download:
    """The messages that lead to `version`; none if the site holds it already."""

    version: str
    messages: tuple[bytes, ...]

    def to_bytes(self) -> bytes:
        return _join(self.version.encode(), *self.messages)

    @classmethod
    def from_bytes(cls, data: bytes) -> Download:
        version, *messages = _split(data) or [b""]
        return cls(version.decode(errors="replace"), tuple(messages))


class Hub:
    """The server's end of one `channel`. Threads may share it.

    A version is random, and so says nothing about the values. `keep` is how many published models a
    late upload may be based on.
    """

    def __init__(
        self,
        pipeline: str | Pipeline,
        channel: str = "model",
        *,
        residual: bool = True,
        keep: int = 2,
    ) -> None:
        self._sender = Sender(pipeline, residual=residual)
        self._receiver = Receiver(pipeline)
        self._channel = channel
        self._lock = threading.Lock()
        self._recent: deque[Snapshot] = deque(maxlen=keep)
        self._steps: deque[tuple[str, bytes]] = deque()  # Each leads on from the version beside it.
        self._whole: bytes | None = None
        self._whole_size = 0
        self._source: Snapshot | None = None
        self.version = NO_VERSION

    @property
    def model(self) -> Snapshot | None:
        """What the sites train from: the published model, as it decodes."""
        return self._recent[-1] if self._recent else None

    @property
    def difference(self) -> bytes | None:
        """The message from the version before to this one, unless this one went out whole."""
        return self._steps[-1][1] if self._steps else None

    def publish(self, arrays: Mapping[str, ArrayLike], round: int) -> Snapshot:
        """Codes a model for all sites. Publishing the same arrays again changes nothing."""
        source = _snapshot_of(arrays)
        with self._lock:
            if self.model is None or source not in (self._source, self.model):
                self._advance(source, round)
            return self._recent[-1]

    def _advance(self, source: Snapshot, round: int) -> None:
        base = self.model
        is_step = _can_follow(source, base)
        self._sender.base = base if is_step else None
        self._sender.rewind(round)
        version = secrets.token_hex(8)
        message = self._sender.send(source, round, _download_subject(self._channel, version))
        if is_step:
            self._steps.append((self.version, message))
            self._whole = None
        else:
            self._steps.clear()
            self._whole, self._whole_size = message, len(message)
        # From further back, the whole model is the shorter way.
        while len(self._steps) > 1 and sum(len(m) for _, m in self._steps) > self._whole_size:
            self._steps.popleft()
        model = self._sender.base
        assert model is not None
        self._recent.append(model)
        self._source, self.version = source, version

    def download(self, held: str = NO_VERSION) -> Download:
        """For a site that holds that version."""
        with self._lock:
            if not self._recent:
                raise InputError("no model has been published yet")
            if held == self.version:
                return Download(self.version, ())
            starts = [version for version, _ in self._steps]
            if held in starts:
                steps = list(self._steps)[starts.index(held) :]
                return Download(self.version, tuple(message for _, message in steps))
            if self._whole is None:
                self._whole = self._sender.whole()
            return Download(self.version, (self._whole,))

    def receive(self, message: bytes, round: int, sender: str) -> Snapshot:
        """Decodes an upload, which must be that sender's for that round."""
        with self._lock:
            bases = list(self._recent)
        subject = _upload_subject(self._channel, sender)
        return self._receiver.decode(message, round, subject, bases=bases)


class Site:
    """A site's end of one `channel`. After any failure it is as it was."""

    def __init__(
        self, pipeline: str | Pipeline, name: str, channel: str = "model", *, residual: bool = True
    ) -> None:
        self._sender = Sender(pipeline, residual=residual)
        self._receiver = Receiver(pipeline)
        self._channel = channel
        self.name = name
        self.version = NO_VERSION

    @property
    def model(self) -> Snapshot | None:
        return self._receiver.base

    def accept(self, download: Download) -> Snapshot:
        """Returns the hub's model, or raises MissingBaseError: then ask again with NO_VERSION."""
        model = self.model
        if model is None or download.version != self.version:
            for message in download.messages:
                model = self._receiver.decode(message, bases=[] if model is None else [model])
        if model is None or model.subject != _download_subject(self._channel, download.version):
            raise MissingBaseError(f"site '{self.name}' does not hold version {download.version}")
        self._receiver.base, self.version = model, download.version
        return model

    def upload(self, arrays: Mapping[str, ArrayLike], round: int) -> bytes:
        """Codes the trained model against the hub's, in place of any upload for that round."""
        source = _snapshot_of(arrays)
        subject, base = _upload_subject(self._channel, self.name), self.model
        if not _can_follow(source, base):
            return self._sender.exact(source, round, subject)
        self._sender.base = base
        self._sender.rewind(round)
        return self._sender.send(source, round, subject)

    def save(self) -> bytes:
        """The model and the residual, encrypted if the pipeline encrypts."""
        self._sender.base = self.model
        return self._sender.save()

    def restore(self, state: bytes) -> None:
        if bytes(state[: _SIZE.size]) in _OLD_SITE_STARTS:
            state = _split(state)[-1]
        self._sender.restore(state)
        self._receiver.base = model = self._sender.base
        self.version = NO_VERSION if model is None else model.subject.rpartition(" ")[2]
