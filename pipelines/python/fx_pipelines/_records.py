"""Takes a record apart into what can be coded and what cannot, and puts it together again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from ._envelope import in_order
from ._messages import Snapshot, with_ties


def _is_float(dtype: str) -> bool:
    return "float" in dtype


def floats_of(model: Snapshot) -> list[str]:
    return [name for name, dtype in model.dtypes.items() if _is_float(dtype)]


def part_of(model: Snapshot, names: list[str]) -> Snapshot:
    return model if len(names) == len(model) else model.only(names)


def can_follow(model: Snapshot, base: Snapshot | None) -> bool:
    """An array that the base lacks would be coded whole, at a rate meant for differences."""
    return base is not None and model.shapes.items() <= base.shapes.items()


def fitting(record: Snapshot, base: Snapshot) -> list[str]:
    """The arrays that can be coded against the base. A server may widen or narrow its floats."""
    ours, theirs, shapes = record.dtypes, base.dtypes, base.shapes
    return [
        name
        for name, shape in record.shapes.items()
        if shapes.get(name) == shape
        and (ours[name] == theirs[name] or (_is_float(ours[name]) and _is_float(theirs[name])))
    ]


class Assembled(Mapping[str, NDArray[Any]]):
    """A record as it was given to the other end. It reads as a Snapshot does.

    An array comes from the last of the `pieces` that has it.
    """

    def __init__(self, pieces: Iterable[Snapshot], order: list[int]) -> None:
        self._pieces = list(pieces)
        owners = {name: piece for piece in self._pieces for name in piece}
        self._owners = {name: owners[name] for name in in_order(list(owners), order)}

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = {name: shape for piece in self._pieces for name, shape in piece.shapes.items()}
        return {name: shapes[name] for name in self}

    @property
    def dtypes(self) -> dict[str, str]:
        dtypes = {name: dtype for piece in self._pieces for name, dtype in piece.dtypes.items()}
        return {name: dtypes[name] for name in self}

    @property
    def ties(self) -> dict[str, str]:
        return {
            twin: first
            for piece in self._pieces
            for twin, first in piece.ties.items()
            if self._owners[twin] is piece is self._owners[first]
        }

    def arrays(self) -> dict[str, NDArray[Any]]:
        return with_ties(self, self.__getitem__)

    def tensors(self) -> dict[str, Any]:
        return with_ties(self, self.tensor)

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._owners[name][name]

    def raw(self, name: str) -> NDArray[Any]:
        return self._owners[name].raw(name)

    def tensor(self, name: str) -> Any:
        return self._owners[name].tensor(name)

    def _in_memory(self, name: str) -> Any:
        return self._owners[name]._in_memory(name)

    def __contains__(self, name: object) -> bool:
        return name in self._owners

    def __iter__(self) -> Iterator[str]:
        return iter(self._owners)

    def __len__(self) -> int:
        return len(self._owners)


def assemble(pieces: list[Snapshot], order: list[int]) -> Snapshot | Assembled:
    """A piece that is the whole record stays a snapshot, which can be averaged without a copy."""
    record = Assembled(pieces, order)
    return pieces[-1] if pieces and list(pieces[-1]) == list(record) else record
