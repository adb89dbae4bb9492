"""The aggregator: offers each round's model, takes the results, and keeps the run's files."""

# mypy: disable-error-code="import", allow-subclassing-any

from __future__ import annotations

import logging
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from openfl import component
from openfl.protocols.base_pb2 import NamedTensor
from openfl.utilities import TensorKey, change_tags

from .._averaging import report
from .._exchange import TRAINED, AggregatorEnd, Key, Results, restore_dtype
from .._files import check_init, load_state
from .._library import Error, InputError, lib
from .._messages import Arrays, Snapshot, roster_size
from .._run import Run
from ._masked import check_plan, next_model
from ._releases import installed_release
from ._roll import Roll
from ._shared import (
    FAILURE,
    NOTICE,
    PARCEL,
    PATIENCE,
    PULSE,
    STOPPED,
    check_setup,
    own_spec,
    public_cause,
    store,
)

logger = logging.getLogger("fx_pipelines")

# gRPC takes a reply of up to 1 GiB, so an offer goes in pieces.
PIECE_SIZE = 2**28
LONGEST_CAUSE = 600


def _turn_off_tensor_db(settings: dict[str, Any]) -> None:
    """It would hold every round in the clear, and the run's own files serve for a restart."""
    settings.pop("persist_checkpoint", None)
    path = Path(settings.pop("persistent_db_path", None) or "tensor.db")
    if installed_release().has_tensor_db:
        settings["persist_checkpoint"] = False
    if path.exists():
        logger.warning("'%s' is not used, and may hold another run's models in the clear", path)


def _only_evaluates(settings: dict[str, Any]) -> bool:
    if installed_release().assigner_knows_evaluation:
        return bool(settings["assigner"].is_task_group_evaluation())
    return settings.get("task_group") == "evaluation"


def _as_task(name: str, like: object) -> object:
    if isinstance(like, str):
        return name
    return SimpleNamespace(name=name, function_name=name, task_type="", apply_local=False)


class _ClosingAssigner:
    """The plan's assigner, and one more round in which the sites only score the final model."""

    def __init__(self, assigner: Any, closing_round: int) -> None:
        self._assigner, self._closing = assigner, closing_round

    def __getattr__(self, name: str) -> Any:
        return getattr(self._assigner, name)

    def _scores_the_model(self, task: Any) -> bool:
        if hasattr(task, "task_type"):
            return bool(task.task_type == "validate" and not task.apply_local)
        plan = getattr(self._assigner, "tasks", {}).get(task, {})
        return bool((plan.get("kwargs") or {}).get("apply") == "global")

    def get_tasks_for_collaborator(self, site: str, round: int) -> list[Any]:
        tasks = self._assigner.get_tasks_for_collaborator(site, min(round, self._closing - 1))
        return [task for task in tasks if round < self._closing or self._scores_the_model(task)]

    def get_collaborators_for_task(self, task: str, round: int) -> Any:
        return self._assigner.get_collaborators_for_task(task, min(round, self._closing - 1))

    def get_all_tasks_for_round(self, round: int) -> Any:
        return self._assigner.get_all_tasks_for_round(min(round, self._closing - 1))


class Aggregator(component.Aggregator):
    """It has OpenFL's settings, and those that fx-federation(7) adds."""

    round_number: int
    rounds_to_train: int
    collaborators_done: list[str]

    def __init__(
        self,
        *,
        best_metric: str | None = None,
        lower_is_better: bool | None = None,
        history: bool = True,
        resume: bool = True,
        patience: float = PATIENCE,
        bad_sites: str = "skip",
        own: str | None = None,
        **settings: Any,
    ) -> None:
        pipeline = check_setup(settings, patience)
        report([{"any": np.zeros(1)}], bad_sites=bad_sites)  # A wrong word must not wait a round.
        self._bad_sites = bad_sites
        _turn_off_tensor_db(settings)
        self._run: Run | None = None  # A run that only evaluates leaves the files alone.
        if not _only_evaluates(settings):
            if size := roster_size(pipeline):
                check_plan(settings, size)
            self._run = Run(
                pipeline,
                settings["best_state_path"],
                settings["last_state_path"],
                lib.fx_run_folder().decode() if history else None,
                metric=best_metric,
                lower_is_better=lower_is_better,
            )
        self._resume = resume
        self._offers: dict[str, bytes] = {}
        self._failure: Exception | None = None
        # A server optimizer steps from weights of its own, so the next difference makes up for
        # what coding lost, and a residual would do so twice.
        tasks = getattr(settings["assigner"], "tasks", {}).values()
        functions = [task.get("aggregation_type") for task in tasks if isinstance(task, dict)]
        has_optimizer = any(hasattr(function, "optimizer") for function in functions)
        names = settings["authorized_cols"]
        self._end = AggregatorEnd(
            pipeline,
            residual=not has_optimizer,
            folder="local_state/aggregator" if self._run else None,
            sites=None if own is None else {name: own_spec(own, name) for name in names},
        )

        super().__init__(**settings)
        self.lock = threading.RLock()
        self._roll = Roll(self.authorized_cols, patience)
        if self._run is not None:
            self._add_closing_round()

    # The start of a run.

    def _load_initial_tensors(self) -> None:
        init = load_state(self.init_state_path, self.compression_pipeline)
        self._start(init, Path(self.init_state_path).read_bytes(), self.init_state_path)

    def _load_initial_tensors_from_dict(self, tensor_dict: Arrays) -> None:
        init = Snapshot(tensor_dict)
        self._start(init, init.checksum.encode())

    def _start(self, init: Snapshot, origin: bytes, path: str | None = None) -> None:
        self._closing_round = self.rounds_to_train
        round, model, state = (
            self._run.start(init, origin, resume=self._resume) if self._run else (0, init, {})
        )
        if path is not None and model is init:
            check_init(path, self.compression_pipeline)
        if self._run is None:
            self._begin(round, model, state)
            return
        if model is init or model != self._end.hub.model:
            self._end.close()  # Its state is another run's, or is a round ahead of the files.
        self.round_number = round
        if self.round_number >= self._closing_round:
            logger.warning("Round %d is reached already: raise rounds_to_train", self.round_number)
        self._begin(self.round_number, model, state)
        self.best_model_score = self._run.best_score

    def _add_closing_round(self) -> None:
        self.assigner: Any = _ClosingAssigner(self.assigner, self._closing_round)
        if self._closing_round > 0 and self._sites_with_tasks(self._closing_round):
            self.rounds_to_train += 1
            self._end_of_round_check_done.append(False)

    def _sites_with_tasks(self, round: int) -> list[str]:
        tasks_of = self.assigner.get_tasks_for_collaborator
        return [site for site in self.authorized_cols if tasks_of(site, round)]

    def _begin(self, round: int, model: Arrays, state: Arrays) -> None:
        self._end.begin(round, model, state, wants_state=round + 1 < self._closing_round)
        shared = self._end.model
        if self._run is not None:
            self._run.begin(round, shared, self._end.difference, state)
        self.last_tensor_dict = dict(shared)
        self._store_as(("model",), round, {**state, **self.last_tensor_dict})
        self._uploads: dict[str, Results] = {}
        self._masked_task: str | None = None
        self._left_out: set[str] | None = None  # Until the round's sites are screened.
        self._averages: dict[str, NDArray[Any]] = {}
        self._scores: dict[str, float] = {}
        self._other_metrics: dict[str, float] = {}

    def _store_as(self, tags: tuple[str, ...], round: int, arrays: Arrays) -> None:
        keyed = {TensorKey(name, self.uuid, round, False, tags): a for name, a in arrays.items()}
        store(self.tensor_db, keyed)

    # What the sites call.

    def get_tasks(self, collaborator_name: str) -> tuple[Any, ...]:
        self._roll.hear(collaborator_name)
        with self._failing_the_run():
            if self._failure is None:
                if collaborator_name not in self.collaborators_done:
                    self._forget_results(collaborator_name)
                tasks, *rest = super().get_tasks(collaborator_name)
                return ([_as_task(NOTICE, tasks[0]), *tasks] if tasks else tasks, *rest)
        return [self._tell_of_failure(collaborator_name)], self.round_number, 0, False

    def _forget_results(self, site: str) -> None:
        """A site that asks in mid-round may have lost what its later tasks need of the earlier."""
        for key in list(self.collaborator_tasks_results):
            if (key.owner, key.round_number) == (site, self.round_number):
                del self.collaborator_tasks_results[key]
        self._uploads.pop(site, None)

    def get_aggregated_tensor(self, *args: Any, **named: Any) -> Any:
        if installed_release().names_site_last:
            return self._answer(*args, **named)
        site, name, round, report, tags, lossless = args
        return self._answer(name, round, report, tags, lossless, site)

    def _answer(
        self,
        tensor_name: str,
        round_number: int,
        report: bool,
        tags: tuple[str, ...],
        require_lossless: bool,
        requested_by: str,
    ) -> Any:
        self._roll.hear(requested_by)
        if tensor_name == PARCEL:
            return self._next_piece(requested_by, tags)
        if tensor_name == FAILURE:
            cause = "".join(c if c.isprintable() else "?" for c in tags[0][:LONGEST_CAUSE])
            self._fail(Error(f"site '{requested_by}' failed {cause}"))
        elif tensor_name != PULSE:
            raise InputError(f"site '{requested_by}' asks for '{tensor_name}', but {NOTICE}")
        news = [self._tell_of_failure(requested_by)] if self._failure else []
        return NamedTensor(name=PULSE, tags=[self._roll.id, str(self._roll.pulse), *news])

    def _next_piece(self, site: str, tags: tuple[str, ...]) -> Any:
        """The tags are an offset into the offer, and the site's request."""
        start = int(tags[0])
        with self.lock:
            offer = self._offers.pop(site, b"") if start else self._end.offer(site, list(tags[1:]))
            if start + PIECE_SIZE < len(offer):
                self._offers[site] = offer
        piece = offer[start : start + PIECE_SIZE]
        return NamedTensor(name=PARCEL, tags=[str(len(offer))], data_bytes=piece)

    def send_local_task_results(
        self, site: str, round: int, task: str, data_size: int, named_tensors: Any
    ) -> None:
        """Results that are refused leave the task undone, so the site is given it again."""
        self._roll.hear(site)
        with self._failing_the_run():
            if round != self.round_number or self._time_to_quit() or self._failure:
                logger.warning("Ignoring the results of site '%s' for round %d", site, round)
                return
            if self._collaborator_task_completed(site, task, round):
                return
            try:
                if [tensor.name for tensor in named_tensors] != [PARCEL]:
                    raise InputError(NOTICE)
                results = self._end.read(named_tensors[0].data_bytes, task, site)
            except InputError as problem:
                logger.error("Refusing the results of '%s' from '%s': %s", task, site, problem)
                return
            if any(key.tags == TRAINED for key in results.tensors):
                self._uploads[site] = results
            if results.is_masked:
                self._masked_task = task
            keyed = {
                TensorKey(name, self.uuid, at, reported, change_tags(tags, add_field=site)): array
                for (name, at, reported, tags), array in results.tensors.items()
            }
            store(self.tensor_db, keyed)
            super().send_local_task_results(site, round, task, results.weight, list(keyed.items()))

    def _process_named_tensor(self, stored: tuple[Any, Any], site: str) -> tuple[Any, Any]:
        return stored

    # The end of a run.

    def _fail(self, problem: Exception) -> None:
        if self._failure is None:
            logger.error("Stopping the run in round %d: %s", self.round_number, problem)
            self._failure = problem
            if self._end.hub.is_masked:
                self._end.hub.abandon()

    @contextmanager
    def _failing_the_run(self) -> Iterator[None]:
        """Holds the lock. An error that left a server's thread would only reach one site."""
        with self.lock:
            try:
                yield
            except Exception as problem:
                self._fail(problem)

    def _tell_of_failure(self, site: str) -> str:
        assert self._failure is not None
        self._roll.dismiss(site)
        return STOPPED + public_cause(self._failure)

    def all_quit_jobs_sent(self) -> bool:
        """The server's main thread asks this, and only there does an error stop the process."""
        with self.lock:
            if self._failure is None:
                if self._time_to_quit():
                    untold = {*self.authorized_cols} - {*self.quit_job_sent_to}
                    if is_over := self._roll.have_vanished(untold):
                        self._end.close()
                    return is_over
                self._check_for_vanished_sites()
        if self._failure is not None and self._roll.is_empty():
            raise self._failure
        return False

    def _check_for_vanished_sites(self) -> None:
        """They end the run only if the straggler policy cannot end the round without them."""
        awaited = {*self._sites_with_tasks(self.round_number)} - {*self.collaborators_done}
        cutoff = getattr(self.straggler_handling_policy, "timer", None)
        if awaited and self._roll.have_vanished(awaited) and not (cutoff and cutoff.is_alive()):
            names = ", ".join(f"'{site}'" for site in sorted(awaited))
            self._fail(
                Error(
                    f"round {self.round_number} waits for {names}, silent for "
                    f"{self._roll.patience:g} seconds: start every party again to go on, or raise "
                    "the aggregator's 'patience'"
                )
            )

    # The end of a round.

    def _end_of_round_with_stragglers_check(self) -> None:
        with self._failing_the_run():
            if self._time_to_quit() or self._failure:
                return
            is_closing = self.round_number == self._closing_round
            if is_closing and {*self._sites_with_tasks(self.round_number)} <= {
                *self.collaborators_done
            }:
                self._end_of_round_check()
            else:
                super()._end_of_round_with_stragglers_check()

    def _compute_validation_related_task_metrics(self, task: str) -> Any:
        if self._left_out is None:
            self._left_out = self._screen_sites()
        if task == self._masked_task:
            total = self._end.hub.sum(self.authorized_cols)
            function = self.assigner.get_aggregation_type_for_task(task)
            self._averages = next_model(total.model, function, self.tensor_db, self.round_number)
        # A site that is left out has still scored the shared model soundly.
        results = [
            (key.owner, keys)
            for key, keys in self.collaborator_tasks_results.items()
            if (key.task_name, key.round_number) == (task, self.round_number)
            and key.owner in self.collaborators_done
            and (key.owner not in self._left_out or all("validate_agg" in k.tags for k in keys))
        ]
        if not results:
            return {}
        self.best_model_score = math.inf  # So that OpenFL finds no best of its own.
        done, self.collaborators_done = self.collaborators_done, [site for site, _ in results]
        try:
            logs = super()._compute_validation_related_task_metrics(task)
        finally:
            self.collaborators_done = done
        site, keys = results[0]
        for key in (key for key in keys if key.report):
            overall = key._replace(tags=change_tags(key.tags, remove_field=site))
            average = self.tensor_db.get_tensor_from_cache(overall)
            if average is not None:
                self._note_metric(task, key.tensor_name, key.tags, float(average))
        return logs

    def _note_metric(self, task: str, name: str, tags: tuple[str, ...], value: float) -> None:
        logger.info("Round %d: %s gave %s %g", self.round_number, task, name, value)
        if "validate_agg" in tags:
            self._scores[f"{task}/{name}" if name in self._scores else name] = value
        else:
            self._other_metrics[f"{'local' if 'validate_local' in tags else task}/{name}"] = value

    def _prepare_trained(self, name: str, origin: str, round: int, report: bool, mean: Any) -> None:
        key = Key(name, round, report, TRAINED)
        sent = (each.tensors[key] for each in self._uploads.values() if key in each.tensors)
        self._averages[name] = restore_dtype(mean, next(sent, np.asarray(mean)).dtype)

    def _save_model(self, *_: object) -> None:
        """OpenFL calls this when a round is aggregated; 1.6 has moved on to the next by then."""
        round, base, averages = self._end.round, self._end.model, self._averages
        if self._run is not None:
            if self._run.end(base, self._scores, self._other_metrics):
                self.best_tensor_dict = self.last_tensor_dict
            self.best_model_score = self._run.best_score
        self._end.hub.end_round()
        if round < self._closing_round:
            self._store_as(("aggregated",), round + 1, averages)
            model = {name: averages[name] if name in averages else base[name] for name in base}
            state = {name: array for name, array in averages.items() if name not in base}
            self._begin(round + 1, model, state)

    def _screen_sites(self) -> set[str]:
        """Logs how the sites that were in time compare, and gives those to leave out."""
        round, base = self._end.round, self._end.model
        done = {s: each for s, each in self._uploads.items() if s in self.collaborators_done}
        if not done:
            return set()
        models = {
            site: {
                k.name: a for k, a in each.tensors.items() if k.tags == TRAINED and k.name in base
            }
            for site, each in sorted(done.items())
        }
        weights = {site: each.weight for site, each in done.items()}
        start = {name: base[name] for name in next(iter(models.values()))}
        try:
            table = report(models, weights, base=start, bad_sites=self._bad_sites)
        except Error as problem:  # Such as for trees, whose shapes differ.
            logger.warning("Round %d: cannot compare the sites: %s", round, problem)
            return set()
        logger.info("Round %d: the sites' updates\n%s", round, table)
        for warning in filter(None, (site.warning for site in table.sites)):
            logger.warning("Round %d: %s", round, warning)
        refused = "; ".join(str(site.warning) for site in table.sites if site.refused)
        if refused:
            raise InputError(f"{refused}: check the sites, or see the aggregator's 'bad_sites'")
        return {site.name for site in table.sites if site.skipped}
