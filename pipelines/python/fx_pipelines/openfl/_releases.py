"""What differs between the releases of OpenFL that these classes know."""

# mypy: disable-error-code="import"

from __future__ import annotations

from typing import NamedTuple

from openfl.__version__ import __version__ as installed

from .._library import InputError


class Release(NamedTuple):
    # The client knows its site's name, has a switch for its retries, and is asked for tasks
    # directly. Before, each call named the site, and Collaborator.get_tasks asked.
    has_named_client: bool
    has_tensor_db: bool
    # The assigner says whether a run only evaluates. Before, the setting task_group did.
    assigner_knows_evaluation: bool
    # In Aggregator.get_aggregated_tensor, the site's name is the last argument, not the first.
    names_site_last: bool
    delta_setting: str


RELEASES = {
    "1.6": Release(False, False, False, False, "delta_updates"),
    "1.7": Release(False, False, False, False, "delta_updates"),
    "1.8": Release(True, True, True, False, "use_delta_updates"),
    "1.9": Release(True, True, True, True, "use_delta_updates"),
}


def installed_release() -> Release:
    release = RELEASES.get(".".join(installed.split(".")[:2]))
    if release is None:
        first, *_, last = RELEASES
        raise InputError(
            f"fx_pipelines.openfl knows OpenFL {first} to {last}, and this is {installed}: "
            "install one of those, or name OpenFL's own classes in the plan"
        )
    return release
