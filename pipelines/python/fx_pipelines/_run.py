"""The files of a run, with no framework: best, last, the history, and where to resume."""

from __future__ import annotations

import hashlib
import json
import logging
import math
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from ._files import History, load_state, save_state
from ._library import Error, InputError
from ._messages import Arrays, Pipeline, Snapshot

logger = logging.getLogger("fx_pipelines")

# The same guess as fx_guess_direction's, so that this best is the one that `fx history` finds.
_LONG = "(?i:loss|error|entropy|perplexity|hausdorff)"
_LONG_LOSSES = re.compile(f"(?<![A-Za-z]){_LONG}|{_LONG}(e?s)?(?![a-z])")
_SHORT_LOSSES = "err mae mse rmse mape msle rmsle nll ce bce ppl wer cer fid hd95 brier".split()
_WORD_BREAK = re.compile(r"[^A-Za-z0-9]|(?<=[A-Za-z0-9]{2}[a-z])(?=[A-Z][A-Za-z0-9])")


def _should_fall(metric: str) -> bool:
    words = {word.lower() for word in _WORD_BREAK.split(metric)}
    is_loss = bool(_LONG_LOSSES.search(metric) or words.intersection(_SHORT_LOSSES))
    return is_loss and not words & {"neg", "negative"}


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
        return _Progress(**json.loads(path.read_bytes()))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError) as problem:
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
        # Where `fx workspace resume` moves it, since the new init file may equal the old one.
        self._old_progress_file = self._last.with_suffix(".progress-old")
        self._history = None if history is None else History(history, pipeline)
        self._metric, self._lower_is_better = metric, lower_is_better
        self._progress = _Progress("", 0)
        for path in (self._best, self._last):
            path.parent.mkdir(parents=True, exist_ok=True)

    @property
    def best_score(self) -> float | None:
        return self._progress.score

    def start(self, init: Snapshot, origin: bytes, *, resume: bool) -> tuple[int, Arrays, Arrays]:
        """The first round, its model and its optimizer's state. `origin` tells runs apart."""
        self._progress = _Progress(hashlib.sha256(origin).hexdigest(), init.round)
        before = _read_progress(self._progress_file) if resume else None
        is_same_run = before is not None and before.origin == self._progress.origin
        if resume and before is None:
            before = _read_progress(self._old_progress_file)
        # An init file of a later round, as from `fx workspace resume`, goes on with the same best.
        if before is not None and (is_same_run or init.round > 0) and self._best.exists():
            self._progress.metric, self._progress.score = before.metric, before.score
            self._progress.lower_is_better = before.lower_is_better
        if before is None or not is_same_run:
            return init.round, init, {}
        round, model = self._load(before.round)
        logger.warning("Resuming at round %d; 'resume: false' would start from init", round)
        if self._state_file.exists():
            state = load_state(self._state_file, self._pipeline)
            if state.round == round:
                return round, model, state
        return round, model, {}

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
        self._progress.round = round
        self._write_progress()

    def end(
        self, model: Snapshot, scores: Mapping[str, float], others: Mapping[str, float]
    ) -> bool:
        """Keeps the round's metrics. `scores` judge `model`; returns whether it is the best yet."""
        round = self._progress.round
        if self._history is not None and (scores or others):
            self._history.amend(round, {**scores, **others})
        if not scores:
            return False
        metric, lower = self._criterion(scores)
        now, score = self._progress, scores[metric]
        best = now.score if (now.metric, now.lower_is_better) == (metric, lower) else None
        if not math.isfinite(score):
            return False
        if best is not None and (score >= best if lower else score <= best):
            return False
        save_state(self._best, model, round, self._pipeline)
        now.metric, now.lower_is_better, now.score = metric, lower, score
        self._write_progress()
        logger.info("Round %d: saved the best model, with %s %g", round, metric, score)
        return True

    def _criterion(self, scores: Mapping[str, float]) -> tuple[str, bool]:
        lower = self._lower_is_better
        metric = self._metric or min(scores, key=lambda name: _should_fall(name) != bool(lower))
        if metric not in scores:
            raise InputError(
                f"best_metric is '{metric}', but the sites judge the shared model by: "
                + ", ".join(scores)
            )
        return metric, _should_fall(metric) if lower is None else lower

    def _write_progress(self) -> None:
        draft = self._progress_file.with_suffix(".progress-new")
        with draft.open("w") as file:
            json.dump(asdict(self._progress), file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._progress_file)
        self._old_progress_file.unlink(missing_ok=True)
