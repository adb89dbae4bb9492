"""What masked sums need of a plan, and how its aggregation function gets the one average."""

# mypy: disable-error-code="import"

from __future__ import annotations

import math
from typing import Any

from numpy.typing import NDArray
from openfl.interface.aggregation_functions import WeightedAverage
from openfl.utilities import LocalTensor

from .._exchange import TRAINED, restore_dtype
from .._library import InputError
from .._messages import Arrays
from ._shared import name_of


def _waits_for_all(policy: Any) -> bool:
    """Before OpenFL 1.9, the default is a cutoff that never comes."""
    policy = policy() if callable(policy) else policy
    never_cuts_off = getattr(policy, "straggler_cutoff_time", None) == math.inf
    return policy is None or never_cuts_off or type(policy).__name__ == "WaitForAllPolicy"


def check_plan(settings: dict[str, Any], roster_size: int) -> None:
    sites, assigner = settings["authorized_cols"], settings["assigner"]
    if len(sites) != roster_size:
        raise InputError(
            f"cols.yaml has {len(sites)} sites, and the roster has {roster_size}: "
            "list the same sites in both"
        )
    if not _waits_for_all(settings.get("straggler_handling_policy")):
        raise InputError("masks cancel only with every site: remove 'straggler_handling_policy'")
    for round in range(settings.get("rounds_to_train", 1)):
        tasks = {
            frozenset(map(name_of, assigner.get_tasks_for_collaborator(site, round)))
            for site in sites
        }
        if len(tasks) > 1:
            raise InputError(
                f"the assigner gives the sites different tasks in round {round}, and masks cancel "
                "only with every site: put all sites in one task group"
            )
        for task in tasks.pop():
            function = assigner.get_aggregation_type_for_task(task)
            mean = getattr(function, "default_agg_func", function)  # A server optimizer's.
            if mean is not None and type(mean) is not WeightedAverage:
                raise InputError(
                    f"the task '{task}' aggregates by {type(mean).__name__}, which needs single "
                    "sites, and masks hide them: use WeightedAverage or a server optimizer"
                )


def next_model(average: Arrays, function: Any, db: Any, round: int) -> dict[str, NDArray[Any]]:
    """A server optimizer takes the average as it would a lone site's model."""
    model = dict(average)
    for name in model.keys() & getattr(getattr(function, "optimizer", None), "params", ()):
        site = LocalTensor(col_name="the sum", tensor=model[name], weight=1.0)
        stepped = function([site], db._iterate(), name, round, TRAINED)
        model[name] = restore_dtype(stepped, model[name].dtype)
    return model
