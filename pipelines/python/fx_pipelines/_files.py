"""What a federation keeps on disk: its state files and its history."""

from __future__ import annotations

import ctypes as c
import math
import os
from collections.abc import Mapping
from typing import Any, NamedTuple, SupportsFloat

from numpy.typing import ArrayLike

from ._convert import bytes_argument
from ._library import FIGURE_NAME_SIZE, Figure, InputError, RunEntry, call, lib, own, text_argument
from ._messages import Pipeline, Snapshot, _heading, _path, _pipe_of, _snapshot_of, _table


def _round(round: int) -> int:
    if round is None:
        raise InputError("the round is None, and must be a number")
    return int(_heading(round, None).round)


def save_state(
    path: str | os.PathLike[str],
    arrays: Mapping[str, ArrayLike],
    round: int,
    pipeline: str | Pipeline,
) -> None:
    """Writes an exact proto, encrypted if the pipeline encrypts: the whole file or nothing."""
    call(lib.fx_pipe_save_state, _pipe_of(pipeline), _path(path), *_table(arrays), _round(round))


def load_state(path: str | os.PathLike[str], pipeline: str | Pipeline) -> Snapshot:
    """Reads a whole model with the pipeline's keys. It must be encrypted just if that encrypts."""
    model = c.c_void_p()
    call(lib.fx_pipe_load_state, _pipe_of(pipeline), _path(path), c.byref(model))
    return Snapshot._adopt(model)


def check_init(path: str | os.PathLike[str], pipeline: str | Pipeline) -> None:
    call(lib.fx_pipe_check_init, _pipe_of(pipeline), _path(path))


class Latest(NamedTuple):
    round: int
    metrics: dict[str, float]


class Best(NamedTuple):
    round: int
    value: float


def _figures(metrics: Mapping[str, SupportsFloat] | None) -> Any:
    values = {History.metric_name(name): float(value) for name, value in (metrics or {}).items()}
    kept = [Figure(name.encode(), value) for name, value in values.items() if math.isfinite(value)]
    return (Figure * len(kept))(*kept)


def _take_entry(result: Any) -> Latest | None:
    if not result:
        return None
    try:
        entry = result.contents
        figures = entry.metrics[: entry.metric_count]
        return Latest(entry.round, {f.name.decode(errors="replace"): f.value for f in figures})
    finally:
        lib.fx_run_entry_free(result)


class History:
    """The rounds of a run, as `fx history` keeps them. Threads and programs may share a folder."""

    def __init__(self, folder: str | os.PathLike[str], pipeline: str | Pipeline) -> None:
        self._pipe = _pipe_of(pipeline)
        self._handle = c.c_void_p()
        call(lib.fx_run_new, c.byref(self._handle), _path(folder), self._pipe)
        own(self._handle, lib.fx_run_free)

    @staticmethod
    def metric_name(name: str) -> str:
        """The name as the history keeps it: one short word, with '_' for what the log forbids."""
        word = c.create_string_buffer(FIGURE_NAME_SIZE)
        lib.fx_figure_name(word, str(name).replace("\0", " ").encode(errors="surrogateescape"))
        return word.value.decode()

    def add(
        self,
        model: Mapping[str, ArrayLike],
        round: int,
        metrics: Mapping[str, SupportsFloat] | None = None,
        *,
        message: bytes | None = None,
        plan: str | None = None,
        label: str | None = None,
    ) -> None:
        """Stores the model exactly, with those metrics that are finite.

        If `message` is a lossy difference from a stored round to this model, it is kept as that.
        """
        snapshot, figures = _snapshot_of(model), _figures(metrics)
        entry = RunEntry(
            _round(round),
            figures,
            len(figures),
            None if plan is None else text_argument(plan, "the plan's hash"),
            None if label is None else text_argument(label, "the label"),
        )
        size, given = c.c_size_t(c.sizeof(entry)), bytes_argument(message or b"")
        call(lib.fx_run_add_sized, size, self._handle, snapshot._handle, given, c.byref(entry))

    def amend(self, round: int, metrics: Mapping[str, SupportsFloat]) -> None:
        """Gives a stored round more metrics, or other values for some."""
        figures = _figures(metrics)
        call(lib.fx_run_amend, self._handle, _round(round), figures, c.c_size_t(len(figures)))

    def load(self, round: int) -> Snapshot:
        """The model of that round; if the round was run more than once, of its latest run."""
        model = c.c_void_p()
        call(lib.fx_run_load, self._handle, _round(round), c.byref(model))
        return Snapshot._adopt(model)

    @property
    def latest(self) -> Latest | None:
        """The round that was added last: one with a label only if there is no other."""
        entry = c.POINTER(RunEntry)()
        call(lib.fx_run_latest, self._handle, c.byref(entry))
        return _take_entry(entry)

    def best(self, metric: str, lower_is_better: bool = False) -> Best | None:
        """The earliest of the best rounds, or None if no round has the metric."""
        return self._best(metric, lower_is_better, None)

    def load_best(self, metric: str, lower_is_better: bool = False) -> Snapshot | None:
        """The model that earned that score, even if its round was run again since."""
        model = c.c_void_p()
        found = self._best(metric, lower_is_better, c.byref(model))
        return None if found is None else Snapshot._adopt(model)

    def _best(self, metric: str, lower_is_better: bool, model: object) -> Best | None:
        name, entry = self.metric_name(metric), c.POINTER(RunEntry)()
        lower = c.c_bool(lower_is_better)
        call(lib.fx_run_best, self._handle, name.encode(), lower, c.byref(entry), model)
        found = _take_entry(entry)
        return None if found is None else Best(found.round, found.metrics[name])
