"""The files of a run, with no framework: best, last, the history, and where to resume."""

from __future__ import annotations

import ctypes as c
import hashlib
import json
import logging
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from ._files import History, load_state, save_state
from ._library import DIRECTIONS, Error, Figure, InputError, Ranking, call, lib
from ._messages import Arrays, Pipeline, Snapshot

logger = logging.getLogger("fx_pipelines")

_PLAIN = "zstd"  # The progress must still open after a change of keys.


@dataclass
class _Progress:
    """Written after a round's other files, so that it never names a round that they lack."""

    origin: str  # A digest of what the run began with. A history may hold other runs too.
    round: int
    metric: str | None = None
    lower_is_better: bool = False
    score: float | None = None


def _read_progress(path: Path) -> _Progress | None:
    try:
        text = path.read_bytes()
        if not text.startswith(b"{"):  # Release 2 wrote the text bare.
            text = load_state(path, _PLAIN)["progress"].tobytes()
        return _Progress(**json.loads(text))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError) as problem:
        raise InputError(
            f"'{path}' is damaged ({problem}): delete it, and run "
            "'fx workspace resume' to go on from the last model"
        ) from None


class Run:
    """Round N is the model that round N began with, and its scores are that model's."""

    def __init__(
        self,
        pipeline: str | Pipeline,
        best: str | os.PathLike[str],
        last: str | os.PathLike[str],
        history: str | os.PathLike[str] | None,
        *,
        metric: str | None = None,
        lower_is_better: bool | None = None,
    ) -> None:
        self._pipeline, self._best, self._last = pipeline, Path(best), Path(last)
        self._state_file = self._last.with_suffix(".optimizer")
        self._progress_file = self._last.with_suffix(".progress")
        self._history = None if history is None else History(history, pipeline)
        direction = DIRECTIONS[None if lower_is_better is None else bool(lower_is_better)]
        self._wanted = (metric.encode() if metric else None, direction)
        self._metrics: dict[str, float] = {}  # Of all rounds, since one may lack the deciding one.
        self._origin, self._progress = "", _Progress("", 0)

    @property
    def best_score(self) -> float | None:
        return self._progress.score

    def start(self, init: Snapshot, origin: bytes, *, resume: bool) -> tuple[int, Arrays, Arrays]:
        """The first round, its model and its optimizer's state. `origin` tells runs apart."""
        self._origin = hashlib.sha256(origin).hexdigest()
        set_aside = self._last.with_suffix(".progress-old")  # By release 2's `workspace resume`.
        if not self._progress_file.exists() and (old := _read_progress(set_aside)):
            self._write_progress(replace(old, origin=""))
        set_aside.unlink(missing_ok=True)
        before = _read_progress(self._progress_file) if resume else None
        if before is None:
            return init.round, init, {}
        goes_on = before.origin == self._origin and not self._was_sent_back(init)
        # An init file of a later round, as from `fx workspace resume`, goes on with the same best.
        if (goes_on or init.round > 0) and self._best.exists():
            self._progress = before
        if not goes_on:
            return init.round, init, {}
        if before.metric:
            self._metrics[before.metric] = 0
        round, model = self._load(before.round)
        logger.warning("Resuming at round %d; 'resume: false' would start from init", round)
        if self._state_file.exists():
            state = load_state(self._state_file, self._pipeline)
            if state.round == round:
                return round, model, state
        return round, model, {}

    def _was_sent_back(self, init: Snapshot) -> bool:
        """`fx workspace resume` makes its model the last one too."""
        last = load_state(self._last, self._pipeline) if self._last.exists() else None
        return last is not None and (last.round, last) == (init.round, init)

    def _load(self, round: int) -> tuple[int, Snapshot]:
        """The history may have been turned on or cleared since the run began; then last serves."""
        if self._history is not None:
            try:
                return round, self._history.load(round)
            except Error as problem:
                logger.warning("Resuming from '%s', not the history: %s", self._last, problem)
        last = load_state(self._last, self._pipeline)
        return last.round, last

    def begin(self, round: int, model: Snapshot, difference: bytes | None, state: Arrays) -> None:
        """Keeps what a round begins with. `difference` is its message from the round before."""
        save_state(self._last, model, round, self._pipeline)
        if state:
            save_state(self._state_file, state, round, self._pipeline)
        else:
            self._state_file.unlink(missing_ok=True)
        if self._history is not None:
            self._history.add(model, round, message=difference)
        self._progress.origin, self._progress.round = self._origin, round
        self._write_progress(self._progress)

    def end(
        self, model: Snapshot, scores: Mapping[str, float], others: Mapping[str, float]
    ) -> bool:
        """Keeps the round's metrics. `scores` judge `model`; returns whether it is the best yet."""
        round = self._progress.round
        if self._history is not None and (scores or others):
            self._history.amend(round, {**scores, **others})
        if not scores:
            return False
        self._metrics.update(scores)
        named = [Figure(name.encode(), value) for name, value in self._metrics.items()]
        figures = (Figure * len(named))(*named)
        ranking = Ranking(*self._wanted)
        call(lib.fx_ranking_settle, c.byref(ranking), figures, c.c_size_t(len(figures)))
        metric, lower = ranking.metric.decode(), ranking.direction == DIRECTIONS[True]
        if metric not in scores:
            logger.warning("Round %d has no %s, so it cannot be the best", round, metric)
            return False
        now, score, best = self._progress, float(scores[metric]), None
        if (now.metric, now.lower_is_better) == (metric, lower) and now.score is not None:
            best = c.byref(c.c_double(now.score))
        if not lib.fx_ranking_prefers(ranking, c.c_double(score), best):
            return False
        save_state(self._best, model, round, self._pipeline)
        now.metric, now.lower_is_better, now.score = metric, lower, score
        self._write_progress(now)
        logger.info("Round %d: saved the best model, with %s %g", round, metric, score)
        return True

    def _write_progress(self, progress: _Progress) -> None:
        text = np.frombuffer(json.dumps(asdict(progress)).encode(), np.uint8)
        save_state(self._progress_file, {"progress": text}, progress.round, _PLAIN)
