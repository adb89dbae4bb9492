"""What the two parties agree on, and what both need of OpenFL."""

# mypy: disable-error-code="import"

from __future__ import annotations

from typing import Any

from openfl.__version__ import __version__ as openfl_release

from .._library import InputError

KNOWN_RELEASES = ("1.6", "1.7")

# Heads every list of tasks. OpenFL's own collaborator stops at it, with these words as its error,
# and ours stops where it is missing. An error in the aggregator would only be retried for ever.
NOTICE = "this aggregator needs 'collaborator.template: fx_pipelines.openfl.Collaborator'"

# The name of the one tensor that carries a message.
PARCEL = "fx"


def check_setup(settings: dict[str, Any]) -> Any:
    """Returns the plan's pipeline."""
    pipeline: Any = settings.get("compression_pipeline")
    if not hasattr(pipeline, "_pipe"):
        raise InputError(
            f"fx_pipelines.openfl needs one of fx's pipelines, not {type(pipeline).__name__}: "
            "for an exact run, name fx_pipelines.ZstdPipeline"
        )
    secure = settings.pop("secure_aggregation", False)
    if secure and pipeline.is_lossy():
        raise InputError(
            "secure aggregation cannot work with a lossy pipeline, since the masks would no "
            "longer cancel: turn one of them off"
        )
    if ".".join(openfl_release.split(".")[:2]) not in KNOWN_RELEASES:
        raise InputError(
            f"fx_pipelines.openfl knows OpenFL {' and '.join(KNOWN_RELEASES)}, and this is "
            f"{openfl_release}: install one of those, or name OpenFL's own classes in the plan"
        )
    if secure:
        raise InputError(f"OpenFL {openfl_release} has no secure aggregation: remove the setting")
    return pipeline


def drop_outdated(tensor_db: Any) -> None:
    """OpenFL would find the older of two tensors with one key, and tasks may be done again."""
    with tensor_db.mutex:
        key = ["tensor_name", "origin", "round", "report", "tags"]
        tensor_db.tensor_db = tensor_db.tensor_db.drop_duplicates(key, keep="last")


def store(tensor_db: Any, tensors: dict[Any, Any]) -> None:
    tensor_db.cache_tensor(tensors)
    drop_outdated(tensor_db)
