"""A sender and a receiver for dicts of arrays. fx_pipelines(3) shows them in a federation."""

from __future__ import annotations

import ctypes as c
import importlib
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol

from numpy.typing import ArrayLike, NDArray

from ._convert import array_of, arrays_of, bytes_argument, lend, renamed, take_array, take_bytes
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
_AND_ADVANCE, _AND_STAY, _WHOLE = range(3)  # fx_sending
_TRAINED, _DIFFERENCE, _UNRELATED = range(3)  # fx_relation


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


def roster_size(pipeline: str | Pipeline) -> int:
    """Zero unless the pipeline masks."""
    return int(lib.fx_pipe_roster_size(_pipe_of(pipeline)))


class _Downloads:
    def __init__(self, pipeline: str | Pipeline) -> None:
        self._pipe = c.c_void_p()
        call(lib.fx_pipe_downloads, _pipe_of(pipeline), c.byref(self._pipe))
        own(self._pipe, lib.fx_pipe_free)


def downloads(pipeline: str | Pipeline) -> str | Pipeline:
    """The pipeline for all but masked uploads. It has the same keys."""
    return _Downloads(pipeline) if roster_size(pipeline) else pipeline


def _path(path: str | os.PathLike[str]) -> bytes:
    return text_argument(os.fsdecode(path), "a path")


def _heading(round: int | None, subject: str | None) -> Heading:
    if round is not None and not 0 <= operator.index(round) < 2**31:
        raise InputError(f"the round is {round}, and must be from 0 to {2**31 - 1}")
    text = None if subject is None else text_argument(subject, "the subject")
    return Heading(_ANY_ROUND if round is None else round, text)


def with_ties(model: Any, read: Callable[[str], Any]) -> dict[str, Any]:
    """Reads every array of a snapshot or a record. Tied names get one object."""
    ties, result = model.ties, {}
    for name in model:
        if name not in ties:
            result[name] = read(name)
    return {name: result[ties.get(name, name)] for name in model}


def _table(arrays: Mapping[str, ArrayLike]) -> tuple[Any, c.c_size_t]:
    """Arrays and their count. A snapshot lends its own, and so keeps dtypes that NumPy lacks."""
    if hasattr(arrays, "_in_memory"):  # So does a record that is made of several.
        lent = with_ties(arrays, arrays._in_memory)
        entries = [renamed(array, name.encode()) for name, array in lent.items()]
    else:
        entries = arrays_of((text_argument(name, "a name"), data) for name, data in arrays.items())
    table = lend((Array * len(entries))(*entries), (arrays, entries))
    return table, c.c_size_t(len(entries))


class Snapshot(Mapping[str, NDArray[Any]]):
    """A model that never changes, with its `round`, `subject` and `checksum`.

    Each look-up copies the array, so the caller may write to what it gets. A lazy snapshot leaves
    its values in a file, a message or the caller's arrays until then.
    """

    _borrowed: tuple[object, ...] = ()  # The caller's arrays that it reads from.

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
        self._indices = {name: c.c_size_t(i) for i, name in enumerate(self._arrays)}
        heading = lib.fx_snapshot_heading(handle)
        self.round: int = heading.round
        self.subject: str = heading.subject.decode(errors="replace")
        self.checksum: str = f"{lib.fx_snapshot_checksum(handle):016x}"

    @classmethod
    def _adopt(cls, handle: c.c_void_p, sources: Iterable[Snapshot] = ()) -> Snapshot:
        snapshot = cls.__new__(cls)
        snapshot._own(handle)
        snapshot._borrowed = tuple(lent for source in sources for lent in source._borrowed)
        return snapshot

    @classmethod
    def over(cls, arrays: Mapping[str, ArrayLike], round: int = 0, subject: str = "") -> Snapshot:
        """Copies nothing, so the arrays must not change meanwhile. A snapshot stays as it is."""
        if isinstance(arrays, Snapshot):
            return arrays
        handle, (table, count) = c.c_void_p(), _table(arrays)
        call(lib.fx_snapshot_over, c.byref(handle), table, count, _heading(round, subject))
        snapshot = cls._adopt(handle)
        snapshot._borrowed = (table,)
        return snapshot

    @classmethod
    def open(cls, path: str | os.PathLike[str], pipeline: str | Pipeline | None = None) -> Snapshot:
        """A lazy one of a model file, for one thread at a time. The pipeline gives any key."""
        handle = c.c_void_p()
        call(lib.fx_snapshot_open, c.byref(handle), _pipe_of(pipeline or "zstd"), _path(path))
        return cls._adopt(handle)

    def only(self, names: Iterable[str]) -> Snapshot:
        """A lazy one of those arrays, in that order."""
        handle, words = c.c_void_p(), [text_argument(name, "a name") for name in names]
        table = (c.c_char_p * (len(words) + 1))(*words)
        call(lib.fx_snapshot_only, c.byref(handle), self._handle, table)
        return Snapshot._adopt(handle, [self])

    @property
    def _map(self) -> str:
        """What a masked sum leaves for the next round, or nothing."""
        return str(lib.fx_snapshot_map(self._handle).decode())

    def _with_map(self, text: str) -> Snapshot:
        handle = c.c_void_p()
        call(lib.fx_snapshot_with_map, c.byref(handle), self._handle, text_argument(text, "a map"))
        return Snapshot._adopt(handle, [self])

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(array.shape[: array.rank]) for name, array in self._arrays.items()}

    @property
    def dtypes(self) -> dict[str, str]:
        return {name: array.dtype.decode() for name, array in self._arrays.items()}

    @property
    def ties(self) -> dict[str, str]:
        """For each further name of tied weights, their first."""
        names, firsts = list(self), (c.c_size_t * len(self))()
        call(lib.fx_snapshot_ties, self._handle, firsts)
        return {names[i]: names[first] for i, first in enumerate(firsts) if first != i}

    def arrays(self) -> dict[str, NDArray[Any]]:
        """A copy of the whole model, in which tied weights are one array."""
        return with_ties(self, self.__getitem__)

    def tensors(self) -> dict[str, Any]:
        """The same as torch tensors: a state dict."""
        return with_ties(self, self.tensor)

    @property
    def nbytes(self) -> int:
        return sum(array.size for array in self._arrays.values())

    def __getitem__(self, name: str) -> NDArray[Any]:
        return take_array(lib.fx_snapshot_read, self._handle, self._indices[name], None)

    def raw(self, name: str) -> NDArray[Any]:
        """The same, but a bfloat16 or a float8 comes as the unsigned integer with its bits."""
        return take_array(lib.fx_snapshot_read, self._handle, self._indices[name], None, raw=True)

    def tensor(self, name: str) -> Any:
        """A torch tensor of the array's own dtype."""
        torch, values = importlib.import_module("torch"), self.raw(name)
        dtype = self._arrays[name].dtype.decode()
        if dtype == values.dtype.name:
            return torch.from_numpy(values)
        return torch.from_numpy(values.view(f"i{values.itemsize}")).view(getattr(torch, dtype))

    def _in_memory(self, name: str) -> Any:
        stated = self._arrays[name]
        if stated.data:
            return stated
        array = array_of(self.raw(name), stated.name)
        array.dtype = stated.dtype
        return array

    def _combine(self, function: Any, arrays: Mapping[str, ArrayLike]) -> Snapshot:
        handle, other = c.c_void_p(), Snapshot.over(arrays)
        call(function, c.byref(handle), self._handle, other._handle)
        return Snapshot._adopt(handle, (self, other))

    def plus(self, update: Mapping[str, ArrayLike]) -> Snapshot:
        """The model that a plain difference from this one stands for. It is lazy."""
        return self._combine(lib.fx_snapshot_plus, update)

    def minus(self, base: Mapping[str, ArrayLike]) -> Snapshot:
        """The plain difference of this model from a base. It is lazy."""
        return self._combine(lib.fx_snapshot_minus, base)

    def _relation(self, arrays: Mapping[str, ArrayLike]) -> int:
        relation, model = c.c_int(), Snapshot.over(arrays)
        call(lib.fx_snapshot_relate, c.byref(relation), model._handle, self._handle)
        return relation.value

    def takes_for_update(self, arrays: Mapping[str, ArrayLike]) -> bool:
        """Whether the arrays are a plain difference from this model, rather than a model."""
        return self._relation(arrays) == _DIFFERENCE

    def leads_to(self, arrays: Mapping[str, ArrayLike]) -> bool:
        """Whether the arrays are near enough to this model to go as a difference from it."""
        return self._relation(arrays) == _TRAINED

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

    def __init__(self, role: str, verb: str, pipeline: str | Pipeline, *arguments: object) -> None:
        self._role = role
        self._pipe = _pipe_of(pipeline)
        self._handle = c.c_void_p()
        call(self._function(verb), c.byref(self._handle), self._pipe, *arguments)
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
        self._set_base(None if base is None else _snapshot_of(base))

    def _set_base(self, base: Snapshot | None) -> None:
        if base is not None and base._borrowed:
            base = Snapshot(base, base.round, base.subject)
        self._function("set_base")(self._handle, None if base is None else base._handle)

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

    def decode(
        self,
        message: bytes,
        round: int | None = None,
        subject: str | None = None,
        *,
        bases: Iterable[Mapping[str, ArrayLike]] = (),
        lazy: bool = False,
    ) -> Snapshot:
        """Decodes against the base or any of `bases`, and changes nothing."""
        offers = [Snapshot.over(base) for base in (self.base, *bases) if base is not None]
        table = (c.c_void_p * len(offers))(*(offer._handle for offer in offers))
        model, given, demand = c.c_void_p(), bytes_argument(message), _heading(round, subject)
        function = lib.fx_pipe_decode_lazily if lazy else lib.fx_pipe_decode
        call(function, self._pipe, given, demand, table, c.c_size_t(len(offers)), c.byref(model))
        return Snapshot._adopt(model, offers if lazy else ())

    def reference(self, model: Snapshot | None = None) -> bytes:
        """A short message that names the model, or else the base, by its fingerprint."""
        named = self.base if model is None else model
        if named is None:
            raise InputError(f"the {self._role} has no base")
        return take_bytes(lib.fx_pipe_encode_reference, self._pipe, named._handle)

    def match(
        self,
        reference: bytes,
        model: Mapping[str, ArrayLike] | str | os.PathLike[str],
        round: int | None = None,
        subject: str | None = None,
    ) -> Snapshot:
        """A lazy snapshot of the model, with the reference's heading, or else MissingBaseError."""
        local = Snapshot.over(model) if isinstance(model, Mapping) else Snapshot.open(model, self)
        found, given, demand = c.c_void_p(), bytes_argument(reference), _heading(round, subject)
        call(lib.fx_pipe_match_reference, self._pipe, given, demand, local._handle, c.byref(found))
        return Snapshot._adopt(found, [local])


class Sender(_Party):
    """Codes each model against the last one sent, and adds what a lossy message lost to the next.

    Pass `residual=False` if the next model is not computed from the base. With `state`, the base
    and the residual stay in that file, from which another process can go on.
    """

    def __init__(
        self,
        pipeline: str | Pipeline,
        *,
        residual: bool = True,
        state: str | os.PathLike[str] | None = None,
    ) -> None:
        self._is_on_disk = state is not None
        if state is None:
            super().__init__("sender", "new", pipeline, c.c_bool(residual))
        else:
            path = _path(os.path.join(os.getcwd(), state))
            super().__init__("sender", "open", pipeline, c.c_bool(residual), path)

    def set_pipeline(self, pipeline: str | Pipeline) -> None:
        """Goes on with another pipeline or key, for which any file is written anew."""
        pipe = _pipe_of(pipeline)
        call(lib.fx_sender_set_pipe, self._handle, pipe)
        self._pipe = pipe

    def send(
        self,
        arrays: Mapping[str, ArrayLike],
        round: int,
        subject: str = "",
        *,
        advance: bool = True,
        whole: bool = False,
    ) -> bytes:
        """A difference from the base, or an exact model if there is none or if `whole`."""
        if whole and not advance:
            return self.exact(arrays, round, subject)
        heading, model = _heading(round, subject), Snapshot.over(arrays)
        how = _WHOLE if whole else _AND_ADVANCE if advance else _AND_STAY
        return take_bytes(lib.fx_sender_send_snapshot, self._handle, model._handle, heading, how)

    def send_masked(
        self,
        masked: str | Pipeline,
        arrays: Mapping[str, ArrayLike],
        base: Mapping[str, ArrayLike],
        *,
        weight: float,
        round: int,
        subject: str = "",
    ) -> bytes:
        """A site's upload. The sender keeps its residual. All sites give the same subject."""
        model, start = Snapshot.over(arrays), Snapshot.over(base)
        given = model._handle, start._handle, c.c_double(weight), _heading(round, subject)
        return take_bytes(lib.fx_sender_send_masked, self._handle, _pipe_of(masked), *given)

    def adopt(self, arrays: Mapping[str, ArrayLike], round: int, subject: str = "") -> Snapshot:
        """Makes the arrays the base, exactly and with no message. The residual stays."""
        model = Snapshot.over(arrays)
        call(lib.fx_sender_adopt, self._handle, model._handle, _heading(round, subject))
        base = self.base
        return model if base is None else base  # Another thread may have cleared it.

    def _set_base(self, base: Snapshot | None) -> None:
        if base is None:
            call(lib.fx_sender_adopt, self._handle, None, _heading(0, None))
        else:
            self.adopt(base, base.round, base.subject)

    def receive(
        self, message: bytes, round: int | None = None, subject: str | None = None
    ) -> Snapshot:
        """Decodes a message and makes it the base, whatever its round."""
        model = self.decode(message, round, subject, lazy=self._is_on_disk)
        return self.adopt(model, model.round, model.subject)

    def start(
        self,
        reference: bytes,
        model: Mapping[str, ArrayLike] | str | os.PathLike[str],
        round: int | None = None,
        subject: str | None = None,
    ) -> Snapshot:
        """Makes the model the base if it is the one that the reference names."""
        found = self.match(reference, model, round, subject)
        return self.adopt(found, found.round, found.subject)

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
        super().__init__("receiver", "new", pipeline)

    def receive(
        self, message: bytes, round: int | None = None, subject: str | None = None
    ) -> Snapshot:
        """Decodes a message, and makes it the base unless its round is an earlier one."""
        model, given, demand = c.c_void_p(), bytes_argument(message), _heading(round, subject)
        call(lib.fx_receiver_receive, self._handle, given, demand, c.byref(model))
        return Snapshot._adopt(model)
