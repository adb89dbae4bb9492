"""What an aggregator and its sites say to each other in a round, as bytes, with no framework.

The model and the optimizer's state each have a channel of fx_pipelines.federation. Whatever else is
said, metrics included, is in a note: an exact message, bound to its round and its sender.
"""

from __future__ import annotations

import json
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._library import InputError, MissingBaseError
from ._messages import Arrays, Pipeline, Receiver, Sender, Snapshot
from .federation import NO_VERSION, Download, Hub, Site, _join, _split

TRAINED = ("trained",)
_OFFER = "offer from the aggregator"


class Key(NamedTuple):
    """What a task calls one of its results."""

    name: str
    round: int
    report: bool
    tags: tuple[str, ...]


class Results(NamedTuple):
    weight: int
    tensors: dict[Key, NDArray[Any]]


class _Notes:
    """Facts in JSON, and a list of arrays."""

    def __init__(self, pipeline: str | Pipeline) -> None:
        self._sender, self._receiver = Sender(pipeline), Receiver(pipeline)

    def write(self, facts: object, arrays: list[NDArray[Any]], round: int, subject: str) -> bytes:
        text = np.frombuffer(json.dumps(facts, separators=(",", ":")).encode(), np.uint8)
        numbered = {str(i): array for i, array in enumerate([text, *arrays])}
        return self._sender.exact(numbered, round, subject)

    def read(self, note: bytes, round: int | None, subject: str) -> tuple[Any, list[NDArray[Any]]]:
        text, *arrays = self._receiver.decode(note, round, subject).values()
        return json.loads(text.tobytes()), arrays


def _results_subject(task: str, site: str) -> str:
    return f"results of {task} from site {site}"


def _three_parts(data: bytes) -> list[bytes]:
    parts = _split(data)
    if len(parts) != 3:
        raise InputError(f"the message has {len(parts)} parts, not a note, a model and a state")
    return parts


def restore_dtype(average: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """An average comes back as float64, in which a counter may be a hair short of whole."""
    return np.asarray(average if dtype.kind in "fc" else np.rint(average)).astype(dtype)


class AggregatorEnd:
    """Offers each round's model, and reads the sites' results. One thread at a time may use it."""

    def __init__(self, pipeline: str | Pipeline, *, residual: bool = True) -> None:
        pipeline = Sender(pipeline)  # One pipe, so that the model answers for its globs.
        self._notes = _Notes(pipeline)
        self._models = Hub(pipeline, residual=residual, keep=1)
        # Moments are forgotten within a few steps, so what coding lost is not worth sending later.
        self._states = Hub(pipeline, "optimizer", residual=False, keep=1)
        self._has_state = self._wants_state = False
        self.round = 0
        self.difference: bytes | None = None  # From the round before, if that is how it went out.

    @property
    def model(self) -> Snapshot:
        model = self._models.model
        assert model is not None
        return model

    def begin(self, round: int, model: Arrays, state: Arrays, *, wants_state: bool) -> None:
        """`wants_state` says whether a later round could use the optimizer's state of this one."""
        before = self._models.version
        self._models.publish(model, round)
        self.difference = None if self._models.version == before else self._models.difference
        if state:
            self._states.publish(state, round)
        self.round, self._has_state, self._wants_state = round, bool(state), wants_state

    def offer(self, held: list[str]) -> bytes:
        """Answers SiteEnd.held."""
        model = self._models.download(held[0])
        with_state = self._has_state and len(held) > 1
        state = self._states.download(held[1]) if with_state else Download(NO_VERSION, ())
        facts = [self.round, model.version, state.version, self._wants_state]
        note = self._notes.write(facts, [], self.round, _OFFER)
        return _join(note, model.to_bytes(), state.to_bytes())

    def read(self, data: bytes, task: str, site: str) -> Results:
        """Raises MissingBaseError if the site worked from another model than this round's."""
        note, model, state = _three_parts(data)
        (base, weight, keys), arrays = self._notes.read(
            note, self.round, _results_subject(task, site)
        )
        if base != self.model.checksum:
            raise MissingBaseError(f"site '{site}' worked from another model than this round's")
        tensors = {Key(n, r, report, tuple(t)): a for (n, r, report, t), a in zip(keys, arrays)}
        for hub, message in ((self._models, model), (self._states, state)):
            if message:
                for name, array in hub.receive(message, self.round, site).items():
                    tensors[Key(name, self.round, False, TRAINED)] = array
        return Results(weight, tensors)


class SiteEnd:
    """Takes each round's model, and writes the results of tasks.

    A trained tensor that the model lacks is the optimizer's. It is sent only if `shares_state`.
    """

    def __init__(self, pipeline: str | Pipeline, name: str, *, shares_state: bool) -> None:
        pipeline = Sender(pipeline)  # One pipe, so that the model answers for its globs.
        self._pipeline, self._name, self._shares_state = pipeline, name, shares_state
        self._notes = _Notes(pipeline)
        self._model = Site(pipeline, name)
        self._forget_state()
        self._state_is_wanted = False
        self.round = -1

    def _forget_state(self) -> None:
        self._state = Site(self._pipeline, self._name, "optimizer", residual=False)

    @property
    def held(self) -> list[str]:
        """The versions that this site holds, of all that it wants."""
        return [self._model.version, *([self._state.version] if self._shares_state else [])]

    @property
    def tensors(self) -> dict[str, NDArray[Any]]:
        held = filter(None, (self._state.model, self._model.model))
        return {name: array for arrays in held for name, array in arrays.items()}

    def accept(self, offer: bytes) -> None:
        """After a MissingBaseError, `held` asks for everything whole."""
        note, *parts = _three_parts(offer)
        (round, *versions, wanted), _ = self._notes.read(note, None, _OFFER)
        model, state = map(Download.from_bytes, parts)
        if [model.version, state.version] != versions:
            raise InputError(f"the model is not the one that was offered for round {round}")
        try:
            self._model.accept(model)
            if state.version == NO_VERSION:
                self._forget_state()
            else:
                self._state.accept(state)
        except MissingBaseError:
            self._model.version = self._state.version = NO_VERSION
            raise
        self.round, self._state_is_wanted = round, wanted

    def write(self, task: str, results: Results) -> bytes:
        base = self._model.model
        assert base is not None
        model, state, others = {}, {}, {}
        for key, array in results.tensors.items():
            if key != Key(key.name, self.round, False, TRAINED):
                others[key] = array
            elif key.name in base:
                model[key.name] = array
            elif self._shares_state and self._state_is_wanted:
                state[key.name] = array
        facts = [base.checksum, int(results.weight), list(others)]
        subject = _results_subject(task, self._name)
        return _join(
            self._notes.write(facts, list(others.values()), self.round, subject),
            self._model.upload(model, self.round) if model else b"",
            self._state.upload(state, self.round) if state else b"",
        )
