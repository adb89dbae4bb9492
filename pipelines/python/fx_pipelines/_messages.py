"""A sender and a receiver for dicts of arrays. fx_pipelines(3) shows them in a federation."""

from __future__ import annotations

import ctypes as c
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

from numpy.typing import ArrayLike, NDArray

from ._convert import array_of, bytes_argument, lend, take_array, take_bytes
from ._library import (
    OPTIONS_SIZE,
    Array,
    Heading,
    InputError,
    call,
    lib,
    options,
    own,
    text_argument,
)

Arrays = Mapping[str, NDArray[Any]]

_ANY_ROUND = -1


class Pipeline(Protocol):
    """Any of this package's pipelines."""

    _pipe: c.c_void_p


def _pipe_of(pipeline: str | Pipeline) -> c.c_void_p:
    if not isinstance(pipeline, str):
        return pipeline._pipe
    pipe, spec = c.c_void_p(), text_argument(pipeline, "the SPEC")
    call(lib.fx_pipe_new_sized, OPTIONS_SIZE, c.byref(pipe), spec, c.byref(options()))
    own(pipe, lib.fx_pipe_free)
    return pipe


def _heading(round: int | None, subject: str | None) -> Heading:
    if round is not None and not 0 <= operator.index(round) < 2**31:
        raise InputError(f"the round is {round}, and must be from 0 to {2**31 - 1}")
    text = None if subject is None else text_argument(subject, "the subject")
    return Heading(_ANY_ROUND if round is None else round, text)


def _table(arrays: Mapping[str, ArrayLike]) -> tuple[Any, c.c_size_t]:
    """Arrays and their count. A snapshot lends its own, and so keeps dtypes that NumPy lacks."""
    if isinstance(arrays, Snapshot):
        entries = list(arrays._arrays.values())
    else:
        entries = [array_of(data, text_argument(name, "a name")) for name, data in arrays.items()]
    table = lend((Array * len(entries))(*entries), (arrays, entries))
    return table, c.c_size_t(len(entries))


class Snapshot(Mapping[str, NDArray[Any]]):
    """A model that never changes, with its `round`, `subject` and `checksum`.

    Each look-up copies the array, so the caller may write to what it gets.
    """

    def __init__(self, arrays: Mapping[str, ArrayLike], round: int = 0, subject: str = "") -> None:
        handle = c.c_void_p()
        call(lib.fx_snapshot_new, c.byref(handle), *_table(arrays), _heading(round, subject))
        self._own(handle)

    def _own(self, handle: c.c_void_p) -> None:
        self._handle = handle
        own(handle, lib.fx_snapshot_free)
        indices = map(c.c_size_t, range(lib.fx_snapshot_count(handle)))
        arrays = (lib.fx_snapshot_array(handle, i) for i in indices)
        self._arrays: dict[str, Array] = {array.name.decode(): array for array in arrays}
        heading = lib.fx_snapshot_heading(handle)
        self.round: int = heading.round
        self.subject: str = heading.subject.decode(errors="replace")
        self.checksum: str = f"{lib.fx_snapshot_checksum(handle):016x}"

    @classmethod
    def _adopt(cls, handle: c.c_void_p) -> Snapshot:
        snapshot = cls.__new__(cls)
        snapshot._own(handle)
        return snapshot

    def __getitem__(self, name: str) -> NDArray[Any]:
        array = self._arrays[name]
        return take_array(lib.fx_array_cast, c.byref(array), array.dtype)

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self.checksum == other.checksum


def _snapshot_of(arrays: Mapping[str, ArrayLike]) -> Snapshot:
    return arrays if isinstance(arrays, Snapshot) else Snapshot(arrays)


class _Party:
    """What a sender and a receiver share. Threads may share one."""

    def __init__(self, role: str, pipeline: str | Pipeline, *arguments: object) -> None:
        self._role = role
        self._pipe = _pipe_of(pipeline)
        self._handle = c.c_void_p()
        call(self._function("new"), c.byref(self._handle), self._pipe, *arguments)
        own(self._handle, self._function("free"))

    def _function(self, verb: str) -> Any:
        return getattr(lib, f"fx_{self._role}_{verb}")

    @property
    def base(self) -> Snapshot | None:
        """The model that the latest message decodes to. It may be set to another, or to None."""
        handle = self._function("base")(self._handle)
        return Snapshot._adopt(c.c_void_p(handle)) if handle else None

    @base.setter
    def base(self, base: Snapshot | None) -> None:
        snapshot = None if base is None else _snapshot_of(base)
        self._function("set_base")(self._handle, None if snapshot is None else snapshot._handle)

    @property
    def checksum(self) -> str | None:
        """That of the base: 16 hex digits, with which its fingerprint starts."""
        base = self.base
        return None if base is None else base.checksum

    def save(self) -> bytes:
        """All that `restore` needs, encrypted if the pipeline encrypts."""
        return take_bytes(self._function("save"), self._handle)

    def restore(self, state: bytes) -> None:
        call(self._function("restore"), self._handle, bytes_argument(state))


class Sender(_Party):
    """Codes each model against the last one sent, and adds what a lossy message lost to the next.

    Pass `residual=False` if the next model is not computed from the base.
    """

    def __init__(self, pipeline: str | Pipeline, *, residual: bool = True) -> None:
        super().__init__("sender", pipeline, c.c_bool(residual))

    def send(self, arrays: Mapping[str, ArrayLike], round: int, subject: str = "") -> bytes:
        """A difference from the base, or an exact model if there is none. Advances the base."""
        heading = _heading(round, subject)
        return take_bytes(lib.fx_sender_send, self._handle, *_table(arrays), heading)

    @property
    def overrun(self) -> str:
        """If the last model sent took more than `bits`: how much, for which tensors, and why."""
        size = lib.fx_sender_overrun(self._handle, None, c.c_size_t(0)) + 1
        text = c.create_string_buffer(size)
        lib.fx_sender_overrun(self._handle, text, c.c_size_t(size))
        return text.value.decode(errors="replace")

    def rewind(self, round: int) -> None:
        """For training that went back to `round`: drops a residual of any later one."""
        call(lib.fx_sender_rewind, self._handle, _heading(round, None).round)

    def whole(self, subject: str | None = None) -> bytes:
        """The base, exactly, for a peer that lacks it. It keeps its subject if none is given."""
        return take_bytes(lib.fx_sender_whole, self._handle, _heading(None, subject).subject)

    def exact(self, arrays: Mapping[str, ArrayLike], round: int, subject: str = "") -> bytes:
        """A message that needs no base and changes no state, as for metrics."""
        heading = _heading(round, subject)
        return take_bytes(lib.fx_pipe_encode_exact, self._pipe, *_table(arrays), heading)


class Receiver(_Party):
    """Decodes messages. A `round` or a `subject` that is given must be the message's."""

    def __init__(self, pipeline: str | Pipeline) -> None:
        super().__init__("receiver", pipeline)

    def receive(
        self, message: bytes, round: int | None = None, subject: str | None = None
    ) -> Snapshot:
        """Decodes a message, and makes it the base unless its round is an earlier one."""
        model, given, demand = c.c_void_p(), bytes_argument(message), _heading(round, subject)
        call(lib.fx_receiver_receive, self._handle, given, demand, c.byref(model))
        return Snapshot._adopt(model)

    def decode(
        self,
        message: bytes,
        round: int | None = None,
        subject: str | None = None,
        *,
        bases: Iterable[Mapping[str, ArrayLike]] = (),
    ) -> Snapshot:
        """Decodes against the base or any of `bases`, and changes nothing."""
        offers = [_snapshot_of(base) for base in (self.base, *bases) if base is not None]
        table = (c.c_void_p * len(offers))(*(offer._handle for offer in offers))
        model, given, demand = c.c_void_p(), bytes_argument(message), _heading(round, subject)
        count = c.c_size_t(len(offers))
        call(lib.fx_pipe_decode, self._pipe, given, demand, table, count, c.byref(model))
        return Snapshot._adopt(model)
