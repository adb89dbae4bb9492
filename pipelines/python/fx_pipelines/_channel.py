"""The two ends of one channel: a model that changes from round to round.

The hub's end codes each version once. The site's end says which version it holds, and gets whatever
leads from there to the latest. Every message names its base, so a wrong one cannot go unnoticed.
"""

from __future__ import annotations

import logging
import os
import secrets
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Union

from ._envelope import join, split
from ._library import MissingBaseError
from ._messages import Receiver, Sender, Snapshot
from ._records import can_follow, floats_of, part_of
from ._store import Store

logger = logging.getLogger("fx_pipelines")

NO_VERSION = ""
_START = "start "  # With a checksum, the version of a site that has only its pretrained model.
_REFERENCE = b"start:"  # Before a message that only names such a model.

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


class Published(NamedTuple):
    version: str
    coded: Snapshot  # As the sites hold it.
    lost: Snapshot | None = None  # What that lacks of the server's model, if the hub rebases.

    def rebased(self, trained: Snapshot) -> list[Snapshot]:
        """What training made of the coded model, on top of the exact one, as pieces."""
        if not self.lost:
            return [trained]
        names = [name for name in floats_of(trained) if name in self.lost]
        return [trained, trained.plus(part_of(self.lost, names))] if names else [trained]


class HubChannel:
    """One thread at a time may use it."""

    def __init__(self, name: str, store: Store, *, residual: bool, rebase: bool, keep: int) -> None:
        self.name, self._store, self._residual, self._rebase = name, store, residual, rebase
        self._model_file, self._loss_file = f"model of {name}", f"coding loss of {name}"
        self.recent: deque[Published] = deque(maxlen=keep)
        # The size of each step, in their order, by the version that it leads on from.
        self._steps: dict[str, int] = {}
        self._whole: bytes | None = None
        self._whole_size = 0
        self._source = ""  # The checksum of the model that was published last.
        self._resumed = NO_VERSION  # What an earlier process left.
        if store.has(self._model_file):
            self._resume()

    @property
    def _sender(self) -> Sender:
        return self._store.sender(self._model_file, residual=self._residual)

    @property
    def _loss(self) -> Sender:
        return self._store.sender(self._loss_file, residual=False)

    def _step_file(self, version: str) -> str:
        return f"step from {version} of {self.name}"

    def _resume(self) -> None:
        """The facts are written last. If they are of another version, the hub died before that."""
        model, facts = self._sender.base, self._store.read_facts(f"steps of {self.name}")
        if model is None or not facts or facts[0] != _version_of(model):
            return
        version, source, whole_size, steps, has_loss = facts
        lost = self._loss.base if has_loss else None
        if has_loss and _version_of(lost) != version:
            return
        self.recent.append(Published(version, model, lost))
        self._source, self._whole_size, self._resumed = source, whole_size, version
        if all(self._store.has(self._step_file(version)) for version in steps):
            self._steps = steps

    def _save(self, steps_before: set[str]) -> None:
        has_loss = self.recent[-1].lost is not None
        facts = [self.version, self._source, self._whole_size, self._steps, has_loss]
        self._store.write_facts(f"steps of {self.name}", facts)
        for version in steps_before - self._steps.keys():
            self._store.remove(self._step_file(version))

    @property
    def model(self) -> Snapshot | None:
        return self.recent[-1].coded if self.recent else None

    @property
    def version(self) -> str:
        return self.recent[-1].version if self.recent else NO_VERSION

    @property
    def difference(self) -> bytes | None:
        last = next(reversed(self._steps), _START)
        return None if last.startswith(_START) else self._store.read(self._step_file(last))

    @property
    def best_guess(self) -> str:
        """What to take a site to hold if it is unknown, and can ask again."""
        last = next(reversed(self._steps), NO_VERSION)
        return last if last.startswith(_START) else self.version

    def is_latest(self, arrays: Snapshot) -> bool:
        return arrays.checksum == self._source or arrays == self.model

    def has_replaced(self, arrays: Snapshot) -> bool:
        """Whether this is what `publish` returned for an earlier version."""
        return arrays.subject.startswith(_download_subject(self.name, "")) and arrays != self.model

    def publish(self, source: Snapshot, round: int, *, guess: bool) -> str:
        """Returns why the model takes more than its bits, if it does."""
        base = self.model
        if self.is_latest(source):
            return ""
        why_exact = ""
        if base is not None and not can_follow(source, base):
            why_exact = "went exact, as its names or shapes have changed"
        elif base is not None and self._starts_over(source, base, round):
            why_exact = "went exact, as the run has started over"
        elif (
            base is not None and guess and not (len(source) == len(base) and base.leads_to(source))
        ):
            why_exact = "went exact, as it is no update of the last one"
        version, steps_before = secrets.token_hex(8), set(self._steps)
        subject = _download_subject(self.name, version)
        if base is None or why_exact:
            self.recent.append(Published(version, self._begin(source, round, subject)))
        else:
            model = self._step(source, round, subject)
            self.recent.append(Published(version, model, self._keep_loss(source, model)))
        self._source, self._whole = source.checksum, None
        self._save(steps_before)
        return why_exact or self._sender.overrun

    def _starts_over(self, source: Snapshot, base: Snapshot, round: int) -> bool:
        """Whether the base is what another run left in the folder."""
        if self.version != self._resumed:
            return False
        had_only_begun = self.best_guess.startswith(_START) and round == base.round
        return had_only_begun or round < base.round

    def _begin(self, source: Snapshot, round: int, subject: str) -> Snapshot:
        """The whole model is coded only when a site needs it."""
        self._store.remove(self._model_file)  # With its residual.
        self._store.remove(self._loss_file)
        model = self._sender.adopt(source, round, subject)
        self._steps, self._whole_size = {}, model.nbytes
        self._add_step(_START + model.checksum, _REFERENCE + self._sender.reference())
        return model

    def _step(self, source: Snapshot, round: int, subject: str) -> Snapshot:
        self._sender.rewind(round)
        self._add_step(self.version, self._sender.send(source, round, subject))
        model = self._sender.base
        assert model is not None
        return model

    def _add_step(self, version: str, message: bytes) -> None:
        self._store.write(self._step_file(version), message)
        self._steps[version] = len(message)
        # From further back, the whole model is the shorter way.
        while len(self._steps) > 1 and sum(self._steps.values()) > self._whole_size:
            del self._steps[next(iter(self._steps))]

    def _keep_loss(self, source: Snapshot, model: Snapshot) -> Snapshot | None:
        if not self._rebase or source == model:
            self._store.remove(self._loss_file)
            return None
        return self._loss.adopt(source.minus(model), model.round, model.subject)

    def download(self, held: str) -> tuple[Download, str]:
        """Also says why the model goes whole, if it does."""
        if held == self.version:
            return Download(self.version, ()), ""
        if held in self._steps:
            versions = list(self._steps)
            files = map(self._step_file, versions[versions.index(held) :])
            return Download(self.version, tuple(map(self._store.read, files))), ""
        if self._whole is None:
            self._whole = self._sender.whole()
            self._whole_size = len(self._whole)
        return Download(self.version, (self._whole,)), self._why_whole(held)

    def _why_whole(self, held: str) -> str:
        if held == NO_VERSION:
            return "the site holds none"
        if not held.startswith(_START):
            return "no differences lead on from what the site holds"
        first = next(iter(self._steps), NO_VERSION)
        if not first.startswith(_START):
            return "no differences lead on from the site's start"
        ours, theirs = first[len(_START) :], held[len(_START) :]
        return f"the site's start has the fingerprint {theirs}, and the first model {ours}"

    def forget_messages(self) -> None:
        """After a change of keys, what was coded for the old ones is of no more use."""
        if self.recent:
            steps_before, self._steps, self._whole = set(self._steps), {}, None
            self._save(steps_before)


class Pretrained:
    """A model that a site has before the run. It is read only when it is needed."""

    def __init__(self, start: Start) -> None:
        self._start, self._version = start, NO_VERSION

    def open(self) -> Snapshot:
        given = self._start() if callable(self._start) else self._start
        model = Snapshot.over(given) if isinstance(given, Mapping) else Snapshot.open(given)
        self._version = _START + model.checksum
        return model

    @property
    def version(self) -> str:
        if self._version == NO_VERSION:
            self.open()
        return self._version


class SiteChannel:
    """The store's pipeline codes the uploads."""

    def __init__(self, name: str, site: str, store: Store, *, residual: bool) -> None:
        self.name, self._site, self._store, self._residual = name, site, store, residual
        self._file = f"model of {name}"

    @property
    def sender(self) -> Sender:
        return self._store.sender(self._file, residual=self._residual)

    @property
    def model(self) -> Snapshot | None:
        return self.sender.base if self._store.has(self._file) else None

    @property
    def version(self) -> str:
        return _version_of(self.model)

    def accept(self, download: Download, receiver: Receiver, start: Pretrained | None) -> Snapshot:
        """After a failure the site holds what it did, or a version on the way to this one."""
        model, goal = self.model, _download_subject(self.name, download.version)
        for number, message in enumerate(download.messages, 1):
            if model is not None and model.subject == goal:
                break
            try:
                step = self._decode(message, model, receiver, start)
            except MissingBaseError:
                continue  # A site may be further on than the hub knows.
            is_on_the_way = step.subject.startswith(_download_subject(self.name, ""))
            if step.subject == goal or (is_on_the_way and number < len(download.messages)):
                model = self.sender.adopt(step, step.round, step.subject)
        if model is None or model.subject != goal:
            raise MissingBaseError(f"site '{self._site}' does not hold version {download.version}")
        return model

    def _decode(
        self, message: bytes, model: Snapshot | None, receiver: Receiver, start: Pretrained | None
    ) -> Snapshot:
        if not message.startswith(_REFERENCE):
            bases = [] if model is None else [model]
            return receiver.decode(message, bases=bases, lazy=self._store.is_on_disk)
        if start is None:
            raise MissingBaseError(f"site '{self._site}' has no start")
        try:
            return receiver.match(message[len(_REFERENCE) :], start.open())
        except MissingBaseError as problem:
            logger.warning("Site '%s' cannot begin with its start: %s", self._site, problem)
            raise

    def upload(self, trained: Snapshot, round: int, weight: float) -> bytes:
        """In place of any upload for that round. Only a masked one holds the weight."""
        self.sender.rewind(round)
        return self.sender.send(
            trained, round, upload_subject(self.name, self._site), advance=False
        )
