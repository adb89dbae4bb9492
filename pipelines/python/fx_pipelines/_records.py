"""Takes a record apart into what can be coded and what cannot, and puts it together again."""

from __future__ import annotations

import ctypes as c
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._envelope import Entry, in_order
from ._library import call, lib
from ._messages import Snapshot, _table

_FLOATS = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}  # With their sizes.


def shapes(model: Snapshot) -> dict[str, tuple[int, ...]]:
    return {name: tuple(array.shape[: array.rank]) for name, array in model._arrays.items()}


def dtypes(model: Snapshot) -> dict[str, str]:
    return {name: array.dtype.decode() for name, array in model._arrays.items()}


def nbytes(model: Snapshot) -> int:
    return sum(array.size for array in model._arrays.values())


def plus(base: Snapshot, update: Mapping[str, Any]) -> Snapshot:
    sums = {name: base[name] + np.asarray(update[name]) for name in update}
    return Snapshot({name: np.asarray(a).astype(base[name].dtype) for name, a in sums.items()})


def minus(model: Snapshot, base: Snapshot) -> Snapshot:
    return Snapshot({name: np.asarray(model[name] - base[name]) for name in model})


def rebased(trained: Snapshot, coded: Snapshot, exact: Snapshot) -> Snapshot:
    """What training made of the coded model, on top of the exact one."""
    arrays = dict(trained)
    for name, array in arrays.items():
        wanted, held = exact[name], coded[name]
        lost = wanted != held
        if lost.any():  # Never for bools, which cannot be subtracted.
            array[lost] += wanted[lost].astype(array.dtype) - held[lost]
    return Snapshot(arrays)


def is_update(new: Mapping[str, Any], old: Mapping[str, Any]) -> bool:
    """Whether `new` is worth sending as a difference from `old`, which has all its names."""
    answer, (base, _) = c.c_bool(), _table({name: old[name] for name in new})
    arrays, count = _table(new)
    call(lib.fx_is_update, c.byref(answer), arrays, base, count)
    return answer.value


def can_follow(model: Snapshot, base: Snapshot | None) -> bool:
    """An array that the base lacks would be coded whole, at a rate meant for differences."""
    return base is not None and shapes(model).items() <= shapes(base).items()


def fitting(record: Snapshot, base: Snapshot) -> list[str]:
    """The arrays that can be coded against the base. A server may widen or narrow its floats."""
    ours, theirs, sizes = dtypes(record), dtypes(base), shapes(base)
    return [
        name
        for name, shape in shapes(record).items()
        if sizes.get(name) == shape
        and (ours[name] == theirs[name] or {ours[name], theirs[name]} <= _FLOATS.keys())
    ]


def narrower(record: Snapshot, base: Snapshot, names: Iterable[str]) -> dict[str, str]:
    """The dtypes of those arrays that cannot hold the base's values."""
    ours, theirs = dtypes(record), dtypes(base)
    return {
        name: ours[name]
        for name in names
        if ours[name] != theirs[name] and _FLOATS[ours[name]] <= _FLOATS[theirs[name]]
    }


class Assembled(Mapping[str, NDArray[Any]]):
    """A record as it was given to the other end. Each look-up makes one array."""

    def __init__(self, entry: Entry, pieces: Iterable[Snapshot]) -> None:
        owners = {name: piece for piece in pieces for name in piece}
        self._owners = {name: owners[name] for name in in_order(list(owners), entry.order)}
        self._narrowed = {
            n: np.dtype(d) for n, d in entry.dtypes.items() if d in ("float16", "float32")
        }

    def __getitem__(self, name: str) -> NDArray[Any]:
        return np.asarray(self._owners[name][name], self._narrowed.get(name))

    def __contains__(self, name: object) -> bool:
        return name in self._owners

    def __iter__(self) -> Iterator[str]:
        return iter(self._owners)

    def __len__(self) -> int:
        return len(self._owners)
