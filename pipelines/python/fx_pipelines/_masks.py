"""The two ends of a channel whose uploads are masked, so that the hub learns only their sum.

A version serves one sum, and the masks are bound to it. The map that the sum leaves for the next
round goes down as part of the next version.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ._averaging import MaskedUpload, average
from ._channel import HubChannel, SiteChannel
from ._envelope import Kind, Parcel, Seal, join, order_of, split
from ._library import InputError
from ._messages import Snapshot
from ._records import Assembled, assemble, floats_of
from ._store import Store


class NoSum(InputError):
    """A round has ended without a sum. `missing` names the sites that were asked and sent nothing."""

    hint = "go on with a new round; if a site has left, first give all parties a roster without it"
    missing: tuple[str, ...] = ()


class Sum(NamedTuple):
    """The sites' weighted average, as a model and as its difference from the published one."""

    model: Mapping[str, Any]
    update: Snapshot
    weight: float
    sites: tuple[str, ...]


def would_leak(what: str, why: str) -> InputError:
    return InputError(f"{what} would go up without a mask, as {why}")


def masks_a_record(parcel: Parcel) -> bool:
    """Refuses a parcel with more in it than one model and metrics."""
    models = []
    for key, record in parcel.records.items():
        if record.kind is Kind.METRICS:
            if any(np.size(array) > 1 for array in record.arrays.values()):
                raise would_leak(f"'{key}'", "it holds more than single numbers")
        elif record.arrays:
            models.append(key)
    if len(models) > 1:
        raise would_leak(f"'{models[1]}'", f"a round sums one record, which is '{models[0]}'")
    return bool(models)


def _with_integers_of(base: Snapshot, source: Snapshot) -> Snapshot:
    """A framework's average turns counters into floats, and the sites' models keep them whole."""
    kept = set(base).difference(floats_of(base))
    widened = kept.intersection(floats_of(source))
    if not widened:
        return source
    whole = {name: np.rint(source[name]).astype(base.dtypes[name]) for name in widened}
    return Snapshot.over(Assembled([source, Snapshot(whole)], order_of(list(source))))


class MaskedHubChannel(HubChannel):
    def __init__(self, name: str, store: Store, **options: Any) -> None:
        super().__init__(name, store, **options)
        self.uploads: dict[str, MaskedUpload] = {}
        self._round = 0  # Of those.
        self._abandoned_file = f"abandoned version of {name}"
        # A sum that a restart loses can be made again, from the same bytes. So only this is stored.
        self._spent: str | None = store.read_facts(self._abandoned_file)
        self._map = "" if self.model is None else self.model._map

    def is_latest(self, arrays: Snapshot) -> bool:
        return self.version != self._spent and super().is_latest(arrays)

    def publish(self, source: Snapshot, round: int, *, guess: bool) -> str:
        base = self.model
        if base is not None:
            source = _with_integers_of(base, source)
            if source.shapes != base.shapes or self._starts_over(source, base, round):
                self._map = ""
        if self.is_latest(source):
            return ""
        self.uploads = {}
        return super().publish(source._with_map(self._map), round, guess=guess)

    def collect(self, site: str, message: bytes, seal: Seal, round: int) -> None:
        if self.model is None or self.version == self._spent:
            raise InputError(f"site '{site}' is late: its round is over, and its upload is dropped")
        self.uploads[site] = MaskedUpload(message, seal.pipeline, round=round, subject=self.version)
        self._round = round

    def abandon(self) -> None:
        self.uploads, self._spent = {}, self.version
        self._store.write_facts(self._abandoned_file, self.version)

    def sum(self, asked: Iterable[str]) -> Sum:
        uploads = self.uploads
        try:
            if not uploads:
                raise InputError("no site has sent an upload")
            model, report = average(
                uploads, base=self.model, round=self._round, subject=self.version
            )
        except InputError as problem:
            self.abandon()
            missing = tuple(site for site in asked if site not in uploads)
            silent = f"nothing came from {', '.join(map(repr, missing))}; " if missing else ""
            error = NoSum(f"the round has no sum: {silent}{problem}")
            error.missing = missing
            raise error from problem
        self.uploads, self._spent, self._map = {}, self.version, model._map
        base = self.recent[-1]
        rebased = assemble(base.rebased(model), order_of(list(model)))
        return Sum(rebased, model.minus(base.coded), report.sites[0].weight, tuple(uploads))


class MaskedSiteChannel(SiteChannel):
    def upload(self, trained: Snapshot, round: int, weight: float) -> bytes:
        """A mask covers one update, so whoever asks again gets the first."""
        base, file = self.model, f"upload to {self.name}"
        assert base is not None
        turn = f"{self.version} {round}".encode()
        if self._store.has(file) and (kept := split(self._store.read(file)))[0] == turn:
            return kept[1]
        if len(trained) < len(base):
            trained = Snapshot.over(Assembled([base, trained], order_of(list(base))))
        message = self.sender.send_masked(
            self._store.seal, trained, base, weight=weight, round=round, subject=self.version
        )
        self._store.write(file, join([turn, message]))
        return message
