"""The collaborator: fetches the model with its tasks, and sends each task's results as one parcel."""

# mypy: disable-error-code="import", allow-subclassing-any

from __future__ import annotations

import logging
import os
from collections import Counter
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from openfl import component
from openfl.utilities import TensorKey

from .._exchange import Key, Results, SiteEnd
from .._files import load_state
from .._library import Error, InputError
from .._messages import Arrays, Pipeline
from ._link import Link
from ._releases import installed_release
from ._shared import (
    NOTICE,
    PARCEL,
    PATIENCE,
    check_setup,
    drop_outdated,
    for_site,
    name_of,
    own_spec,
    public_cause,
    store,
)

logger = logging.getLogger("fx_pipelines")

# An upload is streamed, but is one protobuf, which must stay under 2 GiB with its header.
UPLOAD_LIMIT = 2**31 - 2**16
# Tasks that come back this often, with the same model, are being refused.
MOST_ATTEMPTS = 3


def _read_start(path: str, pipeline: Pipeline) -> Arrays:
    """It only saves a download, so the run goes on without one that does not open."""
    try:
        return load_state(path, pipeline)
    except (Error, OSError) as problem:
        logger.warning("Going on without '%s': %s", path, problem)
        return {}


class Collaborator(component.Collaborator):
    """It has OpenFL's settings, and those that fx-federation(7) adds."""

    def __init__(
        self,
        *,
        patience: float = PATIENCE,
        start: str = "save/init.pbuf",
        own: str | None = None,
        **settings: Any,
    ) -> None:
        pipeline, release = check_setup(settings, patience), installed_release()
        super().__init__(**settings)
        setattr(self, release.delta_setting, False)  # OpenFL's own differences, that is.
        client = settings["client"]
        self._link = Link(client, self.collaborator_name, patience)
        if release.has_named_client:
            self.client = SimpleNamespace(get_tasks=self.get_tasks, ping=lambda: client.ping())
        self._end = SiteEnd(
            for_site(pipeline, self.collaborator_name),
            self.collaborator_name,
            shares_state=self.opt_treatment.name == "CONTINUE_GLOBAL",
            folder=f"local_state/site-{self.collaborator_name}",
            start=partial(_read_start, start, pipeline) if os.path.exists(start) else None,
            own=None if own is None else own_spec(own, self.collaborator_name),
        )
        self._attempts: Counter[tuple[int, str, int]] = Counter()
        self._step = "between tasks"

    def run(self) -> None:
        try:
            super().run()
            self._end.close()
        except Exception as problem:
            self._link.report_failure(f"{self._step}: {public_cause(problem)}")
            raise
        finally:
            self._link.close()

    def do_task(self, task: Any, round_number: int) -> Any:
        self._step = f"in '{name_of(task)}' of round {round_number}"
        metrics = super().do_task(task, round_number)
        self._step = "between tasks"
        return metrics

    def get_tasks(self) -> tuple[Any, ...]:
        """Also fetches the model, and returns only tasks of that model's round."""
        while True:
            tasks, round, *rest = self._link.get_tasks()
            if not tasks:
                return (tasks, round, *rest)
            if name_of(tasks[0]) != NOTICE:
                raise InputError(
                    "this collaborator needs 'aggregator.template: fx_pipelines.openfl.Aggregator'"
                )
            self._link.start_pulse()
            self._end.accept(self._download(round))
            if self._end.round == round:
                break
        self._count_attempt(round)
        shared = self._end.tensors.items()
        origin = self.aggregator_uuid
        store(
            self.tensor_db, {TensorKey(n, origin, round, False, ("model",)): a for n, a in shared}
        )
        return (list(tasks)[1:], round, *rest)

    def _count_attempt(self, round: int) -> None:
        attempt = round, self._end.site.version, self._link.restarts
        self._attempts[attempt] += 1
        if self._attempts[attempt] > MOST_ATTEMPTS:
            raise InputError(
                f"the aggregator refused the results of round {round} {MOST_ATTEMPTS} times: "
                "its log says why"
            )

    def _download(self, round: int) -> bytes:
        offer = bytearray()
        while True:
            tags = (str(len(offer)), *self._end.request)
            reply = self._link.get(PARCEL, round, tags)
            size = int(reply.tags[0])
            if size == 0:  # The aggregator has restarted since the first piece.
                offer.clear()
                continue
            offer += reply.data_bytes
            if len(offer) >= size:
                return bytes(offer)

    def get_aggregated_tensor_from_aggregator(
        self, key: Any, require_lossless: bool = False
    ) -> Any:
        """OpenFL asks this for what is not in tensor_db, where get_tasks put all that is shared."""
        key = TensorKey(*key)
        name, is_local = key.tensor_name, key.origin == self.collaborator_name
        shared = self._end.tensors
        if is_local and name in shared:
            return shared[name]
        # A site's own values serve for what it holds out, and for an optimizer that is not shared.
        weights = self.task_runner.get_tensor_dict(with_opt_vars=False)
        own = self.task_runner.get_tensor_dict(with_opt_vars=True)
        if name in own and (is_local or name not in weights):
            return own[name]
        raise InputError(
            f"the task needs '{name}' of round {key.round_number}, which the aggregator's model "
            "lacks: check that the init file is of this network"
        )

    def send_task_results(self, tensor_dict: dict[Any, Any], round: int, task: str) -> Any:
        drop_outdated(self.tensor_db)  # OpenFL has just stored what the task made.
        weight = -1
        if "train" in task:
            weight = self.task_runner.get_train_data_size()
        if "valid" in task:
            weight = self.task_runner.get_valid_data_size()
        tensors = {
            Key(key.tensor_name, key.round_number, key.report, tuple(key.tags)): np.asarray(array)
            for key, array in tensor_dict.items()
        }
        # OpenFL takes float() of a metric, which from NumPy 2.4 must have no dimensions.
        metrics = {key: array.reshape(()) for key, array in tensors.items() if key.report}
        data = self._end.write(task, Results(weight, {**tensors, **metrics}))
        if len(data) > UPLOAD_LIMIT:
            raise InputError(
                f"the results of '{task}' take {len(data)} bytes, and OpenFL carries 2 GiB at the "
                "most: use fewer bits, or keep the optimizer's state local"
            )
        self._link.send(round, task, 1 if self._end.site.is_masked else weight, data)
        prefix = f"{self.collaborator_name}/{task}"
        return {f"{prefix}/{key.name}": float(a) for key, a in metrics.items()}
