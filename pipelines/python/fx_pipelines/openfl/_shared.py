"""What the two parties agree on, and what both need of OpenFL."""

from __future__ import annotations

from typing import Any

from .._library import Error, InputError

# Heads every list of tasks. OpenFL's own collaborator stops at it, with these words as its error,
# and ours stops where it is missing.
NOTICE = "this aggregator needs 'collaborator.template: fx_pipelines.openfl.Collaborator'"
# Starts the name of the only task, once the run has failed. The cause follows.
STOPPED = "the aggregator stopped the run: "

# The names of the tensors that carry a message, a site's sign of life, and why a site failed.
PARCEL, PULSE, FAILURE = "fx", "fx pulse", "fx failure"

# The seconds that a party waits for one that has gone silent: enough to reboot a machine.
PATIENCE = 3600


def check_setup(settings: dict[str, Any], patience: object) -> Any:
    """Returns the plan's pipeline."""
    pipeline: Any = settings.get("compression_pipeline")
    if not hasattr(pipeline, "_pipe"):
        raise InputError(
            f"fx_pipelines.openfl needs one of fx's pipelines, not {type(pipeline).__name__}: "
            "for an exact run, name fx_pipelines.ZstdPipeline"
        )
    if settings.pop("secure_aggregation", False):
        raise InputError(
            "OpenFL's secure aggregation adds one constant to all of a site's values, which hides "
            "nothing, and ruins the average of sites of unequal size: remove 'secure_aggregation'"
        )
    if settings.get("connector") or settings.get("interop_mode"):
        raise InputError(
            "a connector's messages bypass fx_pipelines.openfl: name OpenFL's own classes in the "
            "plan, and use fx_pipelines.flower in the app"
        )
    if isinstance(patience, bool) or not isinstance(patience, (int, float)) or not patience >= 1:
        raise InputError(f"'patience' is {patience!r}: give a number of seconds, 1 or more")
    return pipeline


def own_spec(own: object, site: str) -> str:
    """All parties have one plan, so the setting stands for every site's SPEC."""
    if not isinstance(own, str) or "{site}" not in own:
        raise InputError(f"'own' is {own!r}: give a SPEC with {{site}} in the name of its key file")
    return own.replace("{site}", site)


def for_site(pipeline: Any, site: str) -> Any:
    """The plan's pipeline, with the site's name for {site}, as in the key file of `masked`."""
    state = pipeline.__getstate__()
    words = [word.replace("{site}", site) for word in state["words"]]
    if words != state["words"]:
        pipeline = object.__new__(type(pipeline))
        pipeline.__setstate__({**state, "words": words})
    return pipeline


def name_of(task: Any) -> str:
    return str(getattr(task, "name", task))


def public_cause(problem: BaseException) -> str:
    """What another party may learn. The words of a task's own error could name a patient."""
    return str(problem) if isinstance(problem, Error) else f"{type(problem).__name__} (see its log)"


def drop_outdated(tensor_db: Any) -> None:
    """OpenFL would find the older of two tensors with one key, and tasks may be done again."""
    with tensor_db.mutex:
        key = ["tensor_name", "origin", "round", "report", "tags"]
        tensor_db.tensor_db = tensor_db.tensor_db.drop_duplicates(key, keep="last")


def store(tensor_db: Any, tensors: dict[Any, Any]) -> None:
    tensor_db.cache_tensor(tensors)
    drop_outdated(tensor_db)
