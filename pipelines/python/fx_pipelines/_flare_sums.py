"""Masked sums in FLARE, whose workflows take each result as it arrives.

So a task's results are held back until all are in. Then each reaches the workflow with its own
metrics, and with the one average as its weights.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from typing import Any

from ._library import InputError
from .federation import Hub, Sum

# The property of a result's context: a function that puts the sum into that result.
FILL = "fx_fill"
_BEFORE_AGGREGATION = "_before_aggregation"


def _flare(path: str) -> Any:
    module, _, name = f"nvflare.{path}".rpartition(".")
    return getattr(importlib.import_module(module), name)


def holds_array(value: object) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return any(map(holds_array, value))
    return any(size > 1 for size in getattr(value, "shape", ()))


def _only_averages(workflow: Any) -> bool:
    if isinstance(workflow, _flare("app_common.workflows.fedavg.FedAvg")):
        return not workflow.aggregator and not workflow.aggregation_weights
    return (
        isinstance(workflow, _flare("app_common.workflows.scatter_and_gather.ScatterAndGather"))
        and type(own := workflow.aggregator)
        is _flare("app_common.aggregators.InTimeAccumulateWeightedAggregator")
        and own._weigh_by_local_iter
        and not any((own.aggregation_weights or {}).values())
    )


class _Gathering:
    """Takes the place of a training task's callback for results."""

    def __init__(self, hub: Hub, workflow: Any, task: Any) -> None:
        self._hub, self._workflow, self._sites = hub, workflow, list(task.targets)
        self._deliver, task.result_received_cb = task.result_received_cb, self
        self._held: dict[str, tuple[Any, Any]] = {}
        self._is_delivered = False
        self._problem: Exception | None = None
        workflow.fire_event = self._fire_event

    def __call__(self, client_task: Any, fl_ctx: Any) -> None:
        if not fl_ctx.get_prop(FILL):  # A failure, which the workflow should hear of at once.
            self._deliver(client_task=client_task, fl_ctx=fl_ctx)
            return
        self._held[client_task.client.name] = client_task, fl_ctx
        if len(self._held) == len(self._sites):
            self._conclude()

    def _conclude(self) -> None:
        held, self._held = self._held, {}
        try:
            total = self._hub.sum(self._sites)
        except Exception as problem:
            self._problem = problem
            return
        for client_task, ctx in held.values():
            fill: Callable[[Sum], object] = ctx.get_prop(FILL)
            fill(total)
            self._deliver(client_task=client_task, fl_ctx=ctx)
        self._is_delivered = True

    def _fire_event(self, event: str, ctx: Any) -> None:
        """Only an error in its own thread keeps a workflow from saving the average of nothing."""
        if event == _BEFORE_AGGREGATION and not self._is_delivered:
            if self._problem is None:
                self._conclude()  # The hub names the sites that are missing.
            if self._problem is not None:
                raise InputError(f"fx ends the job: {self._problem}")
        type(self._workflow).fire_event(self._workflow, event, ctx)


def gather(hub: Hub, runner: Any, task_id: str, ctx: Any) -> None:
    """Call it whenever a training task goes to a site. It refuses what needs single sites."""
    workflow = runner.current_wf.controller
    task = workflow.communicator.process_task_check(task_id=task_id, fl_ctx=ctx).task
    if not isinstance(task.result_received_cb, _Gathering):
        _Gathering(hub, workflow, task)
    if not _only_averages(workflow):
        raise InputError(
            "masks give only the average by the sites' steps: use FedAvg or ScatterAndGather, "
            "with FLARE's own aggregator and no 'aggregation_weights'"
        )
    chain = "task_result_filters"
    filters = _flare("apis.utils.task_utils.get_filters")
    if len(filters(chain, ctx, getattr(runner.config, chain), task.name, "in")) > 1:
        raise InputError(
            f"the server filters the results of '{task.name}', but masks hide them: "
            "move that filter to the sites"
        )
    asked = len(task.targets)
    for count in (asked, min(asked, task.props.get("__min_responses") or asked)):
        if count != hub.roster_size:
            raise InputError(
                f"the round is of {count} sites, and the roster has {hub.roster_size}: "
                "run the job at just those sites, with that many as 'min_clients'"
            )
