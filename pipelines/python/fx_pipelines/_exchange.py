"""What OpenFL's tasks put into the parcels of fx_pipelines.federation. It needs no OpenFL.

The model and the optimizer's state each have a channel. Other results, metrics included, are exact.
A run has a random name, which lasts as long as the aggregator's state. A site drops its own state
when it meets another name, so no residual passes from one run to the next.
"""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._envelope import Seal
from ._library import InputError, MissingBaseError
from ._messages import Arrays, Pipeline, Snapshot
from ._store import Store
from .federation import Hub, Kind, Parcel, Record, Site, Start, join, split

TRAINED = ("trained",)
_MODEL, _STATE, _OTHERS, _OFFER = "model", "optimizer", "metrics", "offer"
_RUN = "name of the run"
# Moments are forgotten within a few steps, so what coding lost is not worth sending later.
_RESIDUALS = {_STATE: False}


class Key(NamedTuple):
    """What a task calls one of its results."""

    name: str
    round: int
    report: bool
    tags: tuple[str, ...]


class Results(NamedTuple):
    weight: int
    tensors: dict[Key, NDArray[Any]]
    is_masked: bool = False  # Then the trained model waits at the hub, for the sum.


def restore_dtype(average: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """An average comes back as float64, in which a counter may be a hair short of whole."""
    return np.asarray(average if dtype.kind in "fc" else np.rint(average)).astype(dtype)


class AggregatorEnd:
    """Offers each round's model, and reads the sites' results. One thread at a time may use it."""

    def __init__(
        self,
        pipeline: str | Pipeline,
        *,
        residual: bool = True,
        folder: str | None = None,
        sites: Mapping[str, str] | None = None,
    ) -> None:
        residuals = {**_RESIDUALS, _MODEL: residual}
        self.hub = Hub(pipeline, _MODEL, residual=residuals, keep=1, state=folder, sites=sites)
        self._store = Store(folder, _RUN, Seal(pipeline))
        self._run: str = self._store.read_facts(_RUN, secrets.token_hex(8))
        self._records: dict[str, Record] = {}
        self._wants_state = False
        self.round = 0
        self.difference: bytes | None = None  # From the round before, if that is how it went out.

    @property
    def model(self) -> Snapshot:
        model = self.hub.model
        assert model is not None
        return model

    def begin(self, round: int, model: Arrays, state: Arrays, *, wants_state: bool) -> None:
        """`wants_state` says whether a later round could use the optimizer's state of this one."""
        before = self.hub.version
        if not self._records:
            self._store.write_facts(_RUN, self._run)
        self._records = {
            channel: Record(self.hub.publish(arrays, round, channel))
            for channel, arrays in ((_MODEL, model), (_STATE, state))
            if arrays
        }
        self.difference = None if self.hub.version == before else self.hub.difference
        self.round, self._wants_state = round, wants_state

    def offer(self, site: str, request: list[str]) -> bytes:
        """Answers SiteEnd.request. A site of another run learns only this run's name."""
        run, hello, *wanted = request
        if run != self._run:
            return join([self._run.encode()])
        # With another key the site fails at the offer, and says so.
        with contextlib.suppress(InputError):
            self.hub.hear(site, bytes.fromhex(hello))
        records = {key: record for key, record in self._records.items() if key in wanted}
        envelope = self.hub.pack(site, Parcel(self.round, records, self._wants_state), _OFFER)
        return join([run.encode(), *envelope])

    def read(self, data: bytes, task: str, site: str) -> Results:
        """Raises MissingBaseError if the site worked from another model than this round's."""
        parcel = self.hub.unpack(site, split(data), f"results of {task}", self.round)
        base, keys = parcel.facts
        if base != self.model.checksum:
            raise MissingBaseError(f"site '{site}' worked from another model than this round's")
        others = parcel.records.pop(_OTHERS, Record({})).arrays.values()
        tensors = {Key(n, r, report, tuple(t)): a for (n, r, report, t), a in zip(keys, others)}
        for record in parcel.records.values():
            for name, array in record.arrays.items():
                tensors[Key(name, self.round, False, TRAINED)] = array
        is_masked = any(record.kind is Kind.MASKED for record in parcel.records.values())
        return Results(int(parcel.weight), tensors, is_masked)

    def close(self) -> None:
        """Removes the state. Whatever begins after this is another run."""
        self._store.clear()
        self.hub.close()
        self._run, self._records = secrets.token_hex(8), {}


class SiteEnd:
    """Takes each round's model, and writes the results of tasks.

    A trained tensor that the model lacks is the optimizer's. It is sent only if `shares_state`.
    """

    def __init__(
        self,
        pipeline: str | Pipeline,
        name: str,
        *,
        shares_state: bool,
        folder: str | None = None,
        start: Start | None = None,
        own: str | None = None,
    ) -> None:
        self.site = Site(
            pipeline, name, _MODEL, residual=_RESIDUALS, state=folder, start=start, own=own
        )
        self._store = Store(folder, _RUN, Seal(pipeline))
        self._run: str = self._store.read_facts(_RUN, "")
        self._shares_state = shares_state
        self._offer = Parcel(-1)
        self._trainer: str | None = None  # Under masks, the one task that may train.
        if shares_state and self.site.is_masked:
            raise InputError(
                "the optimizer's state would go up unmasked: set 'opt_treatment' to RESET or "
                "CONTINUE_LOCAL"
            )

    @property
    def round(self) -> int:
        return self._offer.round

    @property
    def request(self) -> list[str]:
        """This site's run, what it holds, and the records that it wants."""
        wanted = [_MODEL, _STATE] if self._shares_state else [_MODEL]
        return [self._run, self.site.hello().hex(), *wanted]

    @property
    def tensors(self) -> dict[str, NDArray[Any]]:
        records = reversed(self._offer.records.values())  # So that the model's names prevail.
        return {name: array for record in records for name, array in record.arrays.items()}

    def accept(self, offer: bytes) -> None:
        """If the offer is of another run, the site joins that, has no round, and must ask again."""
        run, *envelope = split(offer)
        if envelope:
            self._offer = self.site.unpack(envelope, _OFFER)
        else:
            self.close()
            self._run = run.decode(errors="replace")
            self._store.write_facts(_RUN, self._run)

    def close(self) -> None:
        """Removes the state."""
        self._store.clear()
        self.site.close()
        self._run, self._offer = "", Parcel(-1)

    def write(self, task: str, results: Results) -> bytes:
        base, state_is_wanted = self.site.model, self._offer.facts
        assert base is not None
        model, state, others = {}, {}, {}
        for key, array in results.tensors.items():
            if key != Key(key.name, self.round, False, TRAINED):
                others[key] = array
            elif key.name in base:
                model[key.name] = array
            elif self._shares_state and state_is_wanted:
                state[key.name] = array
        weight = int(results.weight)
        if self.site.is_masked:
            self._check_for_masks(task, bool(model), others)
            # OpenFL gives -1 for equal weights. The size of a validation set would tell the weight.
            weight = abs(weight) if model else 1
        numbered = {str(i): array for i, array in enumerate(others.values())}
        records = {
            _MODEL: Record(model, channel=_MODEL),
            _STATE: Record(state, Kind.MODEL if _STATE in self._offer.records else Kind.EXACT),
            _OTHERS: Record(numbered, Kind.METRICS),
        }
        filled = {key: record for key, record in records.items() if record.arrays}
        facts = [base.checksum, list(others)]
        parcel = Parcel(self.round, filled, facts, weight=weight)
        return join(self.site.pack(parcel, f"results of {task}"))

    def _check_for_masks(self, task: str, trains: bool, others: Mapping[Key, object]) -> None:
        for key in others:
            if not key.report:
                raise InputError(
                    f"'{key.name}' of the task '{task}' would go up unmasked: return only the "
                    "trained model and metrics"
                )
        if trains and self._trainer not in (None, task):
            raise InputError(
                f"the tasks '{self._trainer}' and '{task}' both train, and a round has one masked "
                "sum: join them in one task"
            )
        self._trainer = task if trains else self._trainer
