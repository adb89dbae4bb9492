"""Which classes are named by the OpenFL plan that is building a pipeline.

OpenFL tells a pipeline nothing of its plan, and `plan initialize` builds neither party. So the Plan
is taken from the call stack. That is the very plan in use, with its defaults merged, which no file
that one might guess at is sure to be.
"""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Mapping
from typing import Any

_MODULE = "fx_pipelines.openfl"


def _calling_plan() -> Mapping[str, Any] | None:
    plan_class = getattr(sys.modules.get("openfl.federated.plan.plan"), "Plan", None)
    frame = inspect.currentframe()
    while plan_class and frame:
        if frame.f_code.co_name == "get_tensor_pipe":
            plan = frame.f_locals.get("self")
            if isinstance(plan, plan_class):
                config: Mapping[str, Any] = plan.config
                return config
        frame = frame.f_back
    return None


def _derives_from_ours(template: str) -> bool:
    module, _, name = template.rpartition(".")
    try:
        ancestors = getattr(importlib.import_module(module), name).__mro__
    except (ImportError, AttributeError, ValueError):  # OpenFL reports it, where it is needed.
        return False
    return any(f"{each.__module__}.".startswith(f"{_MODULE}.") for each in ancestors)


def plan_has_exact_state() -> bool:
    """True while a plan that uses the classes of fx_pipelines.openfl builds its pipeline."""
    config = _calling_plan() or {}
    aggregator, collaborator = (
        str((config.get(section) or {}).get("template", "openfl."))
        for section in ("aggregator", "collaborator")
    )
    if aggregator == f"{_MODULE}.Aggregator" or collaborator == f"{_MODULE}.Collaborator":
        return True
    # They only run as a pair, so nothing is imported for a plan that has a stock class.
    if aggregator.startswith("openfl.") or collaborator.startswith("openfl."):
        return False
    return _derives_from_ours(aggregator)
