"""The two ends of one channel: a model that changes from round to round.

The hub's end codes each version once. The site's end says which version it holds, and gets whatever
leads from there to the latest. Every message names its base, so a wrong one cannot go unnoticed.
"""

from __future__ import annotations

import contextlib
import os
import secrets
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Union

import numpy as np

from ._envelope import join, split
from ._files import load_state
from ._library import InputError, MissingBaseError
from ._messages import Receiver, Sender, Snapshot
from ._records import can_follow, dtypes, is_update, shapes
from ._store import Store

NO_VERSION = ""
_START = "start "  # With a checksum, the version of a site that has only its pretrained model.

Model = Union[Mapping[str, Any], str, "os.PathLike[str]"]
Start = Union[Model, Callable[[], Model]]


@dataclass(frozen=True)
class Download:
    """The messages that lead to `version`; none if the site holds it already."""

    version: str
    messages: tuple[bytes, ...]

    def to_bytes(self) -> bytes:
        return join([self.version.encode(), *self.messages])

    @classmethod
    def from_bytes(cls, data: bytes) -> Download:
        version, *messages = split(data) or [b""]
        return cls(version.decode(errors="replace"), tuple(messages))


def upload_subject(channel: str, sender: str) -> str:
    return f"{channel} from site {sender}"


def _download_subject(channel: str, version: str) -> str:
    return f"{channel} from the hub, version {version}"


def _version_of(model: Snapshot | None) -> str:
    return NO_VERSION if model is None else model.subject.rpartition(" ")[2]


def _resume(store: Store, name: str, *, residual: bool) -> Sender:
    sender = Sender(store.seal.pipeline, residual=residual)
    if (state := store.read(name)) is not None:
        try:
            sender.restore(state)
        except InputError as problem:
            store.lose(name, problem)
    return sender


def _keep(store: Store, name: str, sender: Sender) -> None:
    if store.path(name):
        store.write(name, sender.save())


class Published(NamedTuple):
    version: str
    coded: Snapshot  # As the sites hold it.
    exact: Snapshot | None  # As the server gave it, if uploads are to be put on top of that.


class HubChannel:
    """One thread at a time may use it."""

    def __init__(self, name: str, store: Store, *, residual: bool, rebase: bool, keep: int) -> None:
        self.name, self._store, self._residual, self._rebase = name, store, residual, rebase
        self._sender = _resume(store, f"model of {name}", residual=residual)
        self.recent: deque[Published] = deque(maxlen=keep)
        self._steps: dict[
            str, bytes
        ] = {}  # In order. Each leads on from the version that is its key.
        self._whole: bytes | None = None
        self._whole_size = 0
        self._source = ""  # The checksum of the model that was published last.
        if (model := self._sender.base) is not None:
            self._resume(model)

    def _resume(self, model: Snapshot) -> None:
        self.recent.append(Published(_version_of(model), model, None))
        facts = self._store.read_facts(f"steps of {self.name}")
        if facts and facts[0] == self.version:  # Or else the hub died between the two files.
            _, self._source, self._whole_size, versions = facts
            for version in versions:
                if step := self._store.read(f"step from {version} of {self.name}"):
                    self._steps[version] = step
                else:
                    self._steps.clear()

    @property
    def model(self) -> Snapshot | None:
        return self.recent[-1].coded if self.recent else None

    @property
    def version(self) -> str:
        return self.recent[-1].version if self.recent else NO_VERSION

    @property
    def difference(self) -> bytes | None:
        version, step = next(reversed(self._steps.items()), (_START, None))
        return None if version.startswith(_START) else step

    @property
    def best_guess(self) -> str:
        """What to take a site to hold if it is unknown, and can ask again."""
        return next(iter(self._steps), NO_VERSION) if self.difference is None else self.version

    def has_replaced(self, arrays: object) -> bool:
        """Whether this is what `publish` returned for an earlier version."""
        return (
            isinstance(arrays, Snapshot)
            and arrays.subject.startswith(_download_subject(self.name, ""))
            and arrays != self.model
        )

    def publish(self, source: Snapshot, round: int, *, guess: bool) -> str:
        """Returns why the model takes more than its bits, if it does."""
        if source.checksum == self._source:
            if self._rebase and self.recent[-1].exact is None:
                self.recent[-1] = self.recent[-1]._replace(exact=source)
            return ""
        if source == self.model:
            return ""
        base, is_step = self.model, can_follow(source, self.model)
        remark = "" if base is None or is_step else "its names or shapes have changed"
        if guess and base is not None and is_step and not _continues(source, base):
            is_step, remark = False, "it is no update of the last one"
        self._advance(source, round, is_step=is_step)
        if is_step:
            return self._sender.overrun
        return remark and f"went exact, as {remark}"

    def _advance(self, source: Snapshot, round: int, *, is_step: bool) -> None:
        version, before = secrets.token_hex(8), set(self._steps)
        subject = _download_subject(self.name, version)
        self._sender.base = self.model if is_step else None
        self._sender.rewind(round)
        message = self._sender.send(source, round, subject)
        if is_step:
            self._steps[self.version] = message
            self._whole = None
        else:
            self._whole, self._whole_size = message, len(message)
            mark = _START + source.checksum
            self._steps = {mark: self._sender.exact({mark: np.zeros(1, bool)}, round, subject)}
        # From further back, the whole model is the shorter way.
        while len(self._steps) > 1 and sum(map(len, self._steps.values())) > self._whole_size:
            del self._steps[next(iter(self._steps))]
        model = self._sender.base
        assert model is not None
        self.recent.append(Published(version, model, source if self._rebase else None))
        self._source = source.checksum
        self._save(before)

    def _save(self, before: set[str]) -> None:
        _keep(self._store, f"model of {self.name}", self._sender)
        for version in list(self._steps)[-1:]:
            self._store.write(f"step from {version} of {self.name}", self._steps[version])
        facts = [self.version, self._source, self._whole_size, list(self._steps)]
        self._store.write_facts(f"steps of {self.name}", facts)
        for version in before - self._steps.keys():
            self._store.remove(f"step from {version} of {self.name}")

    def download(self, held: str) -> tuple[Download, str]:
        """Also says why the model goes whole, if it does."""
        if held == self.version:
            return Download(self.version, ()), ""
        if held in self._steps:
            steps = list(self._steps.values())[list(self._steps).index(held) :]
            return Download(self.version, tuple(steps)), ""
        if self._whole is None:
            self._whole = self._sender.whole()
        return Download(self.version, (self._whole,)), self._why_whole(held)

    def _why_whole(self, held: str) -> str:
        if held == NO_VERSION:
            return "the site holds none"
        if not held.startswith(_START):
            return "no differences lead on from what the site holds"
        first = next(iter(self._steps), NO_VERSION)
        if not first.startswith(_START):
            return "the run is too far from the site's start"
        ours, theirs = first[len(_START) :], held[len(_START) :]
        return f"the site's start has the fingerprint {theirs}, and the first model {ours}"

    def change_keys(self) -> None:
        """To those of the store. What was coded for the old ones is of no more use."""
        self._sender = Sender(self._store.seal.pipeline, residual=self._residual)
        self._sender.base = self.model
        before, self._steps, self._whole = set(self._steps), {}, None
        self._save(before)


def _continues(model: Snapshot, base: Snapshot) -> bool:
    same_layout = (shapes(model), dtypes(model)) == (shapes(base), dtypes(base))
    return same_layout and is_update(model, base)


class Pretrained:
    """A model that a site has before the run. It is read only when it is needed."""

    def __init__(self, start: Start) -> None:
        self._start, self._version = start, NO_VERSION

    def load(self, round: int = 0, subject: str = "") -> Snapshot:
        given = self._start() if callable(self._start) else self._start
        arrays = given if isinstance(given, Mapping) else load_state(given, "zstd")
        model = Snapshot(arrays, round, subject)
        self._version = _START + model.checksum
        return model

    @property
    def version(self) -> str:
        if self._version == NO_VERSION:
            self.load()
        return self._version


class SiteChannel:
    """After any failure it is as it was. The store's pipeline codes the uploads."""

    def __init__(self, name: str, site: str, store: Store, *, residual: bool) -> None:
        self.name, self._site, self._store, self._residual = name, site, store, residual
        self.sender = _resume(store, f"model of {name}", residual=residual)
        self.model = self.sender.base

    @property
    def version(self) -> str:
        return _version_of(self.model)

    def accept(self, download: Download, receiver: Receiver, start: Pretrained | None) -> Snapshot:
        model = self.model
        if model is not None and download.version == self.version:
            return model
        for message in download.messages:
            # A site may be further on than the hub knows, and then passes over the first steps.
            with contextlib.suppress(MissingBaseError):
                step = receiver.decode(message, bases=[] if model is None else [model])
                model = self._resolve(step, start)
        if model is None or model.subject != _download_subject(self.name, download.version):
            raise MissingBaseError(f"site '{self._site}' does not hold version {download.version}")
        self._hold(model)
        return model

    def _resolve(self, step: Snapshot, start: Pretrained | None) -> Snapshot:
        mark = next(iter(step))
        if len(step) > 1 or not mark.startswith(_START):
            return step
        if start is None:
            raise MissingBaseError("there is no start")
        model = start.load(step.round, step.subject)
        if start.version != mark:
            raise MissingBaseError("the start is another model")
        return model

    def _hold(self, model: Snapshot | None) -> None:
        self.sender.base = self.model = model
        _keep(self._store, f"model of {self.name}", self.sender)

    def upload(self, trained: Snapshot, round: int) -> bytes:
        """In place of any upload for that round."""
        self.sender.rewind(round)
        message = self.sender.send(trained, round, upload_subject(self.name, self._site))
        self._hold(self.model)
        return message

    def restore(self, state: bytes) -> None:
        self.sender.restore(state)
        self._hold(self.sender.base)

    def change_keys(self) -> None:
        self.sender = Sender(self._store.seal.pipeline, residual=self._residual)
        self._hold(self.model)
