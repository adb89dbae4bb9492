"""Filters that code the tasks and results of an NVIDIA FLARE job. fx-federation(7) shows their use.

A filter that a job lists sees only the tasks that it names, and any other would go plain. So a job
names one component for each end, and that puts its two filters around every task.
"""

from __future__ import annotations

import contextlib
import copy
import importlib
import os
import threading
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from ._convert import is_torch_tensor
from ._envelope import Seal
from ._flare_sums import FILL, gather, holds_array
from ._library import InputError
from ._store import logger
from .federation import Hub, Kind, Parcel, Record, Site, Sum, join, split

__all__ = ["ServerFilters", "SiteFilters", "add"]

_RELEASE = importlib.import_module("nvflare").__version__
if _RELEASE.split(".")[:2] != ["2", "9"]:  # In another, a message might pass the filters by.
    raise ImportError(f"fx needs NVIDIA FLARE 2.9, not {_RELEASE}: pip install 'nvflare==2.9.*'")

_fobs = importlib.import_module("nvflare.fuel.utils.fobs")
_constants = importlib.import_module("nvflare.apis.fl_constant")
_Event = importlib.import_module("nvflare.apis.event_type").EventType
_Prop = _constants.FLContextKey
if TYPE_CHECKING:
    _Component = object
else:
    _Component = importlib.import_module("nvflare.apis.fl_component").FLComponent

_HEADERS, _DXO = "__headers__", "DXO"
_ENVELOPE, _HELLO, _TASK = "fx", "fx_hello", "fx_task"
_MODEL, _ROUND_STARTED = "model", "_round_started"
_STEPS = "NUM_STEPS_CURRENT_ROUND"
_TASK_KINDS = {"WEIGHTS": Kind.MODEL}
_RESULT_KINDS = {"WEIGHTS": Kind.MODEL, "WEIGHT_DIFF": Kind.UPDATE}


def _is_array(value: object) -> bool:
    is_numpy = isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind not in "OSUMm"
    return is_numpy or is_torch_tensor(value)


def _parcel_of(shareable: Any, round: int, kinds: Mapping[str, Kind]) -> Parcel:
    """All but the headers. Weights of a kind that is not in `kinds` go exactly, as does the rest."""
    rest = {key: value for key, value in shareable.items() if key != _HEADERS}
    dxo = rest.get(_DXO) or {}
    if dxo.get("kind") not in _RESULT_KINDS:
        return Parcel(round, data=_fobs.dumps(rest))
    arrays = {k: v for k, v in dxo["data"].items() if isinstance(k, str) and _is_array(v)}
    # All sites share a task's DXO, so it must not change.
    rest[_DXO] = {**dxo, "data": {k: v for k, v in dxo["data"].items() if k not in arrays}}
    return Parcel(
        round,
        {_MODEL: Record(arrays, kinds.get(dxo["kind"], Kind.EXACT))} if arrays else {},
        facts=[name for name, array in arrays.items() if is_torch_tensor(array)],
        data=_fobs.dumps(rest),
        weight=float((dxo.get("meta") or {}).get(_STEPS) or 1),
    )


def _masked_parcel_of(result: Any, round: int, kinds: Mapping[str, Kind]) -> Parcel:
    """The site's steps are its weight, and go only under the masks."""
    parcel = _parcel_of(result, round, kinds)
    rest = _fobs.loads(parcel.data)
    dxo = rest.get(_DXO) or {}
    if holds_array(rest) or (dxo.get("data") and dxo.get("kind") != "METRICS"):
        raise InputError(
            "the result has data that would go up unmasked: send only the model's arrays, and "
            "metrics that are single numbers"
        )
    (dxo.get("meta") or {}).pop(_STEPS, None)
    parcel.data = _fobs.dumps(rest)
    return parcel


def _content_of(parcel: Parcel) -> Any:
    content = _fobs.loads(parcel.data)
    if parcel.records:
        model: Any = parcel.records[_MODEL].arrays
        tensors = set(parcel.facts)
        arrays = {name: model.tensor(name) if name in tensors else model[name] for name in model}
        content[_DXO]["data"] = {**arrays, **content[_DXO]["data"]}
    return content


def _refill(shareable: Any, content: Mapping[str, object]) -> Any:
    """In place: FLARE picks the best model by the very object that arrived."""
    for key in shareable.keys() - {_HEADERS}:
        del shareable[key]
    shareable.update(content)
    return shareable


def _fill(result: Any, parcel: Parcel, total: Sum) -> None:
    is_update = _RESULT_KINDS[result[_DXO]["kind"]] is Kind.UPDATE
    parcel.records[_MODEL] = Record(total.update if is_update else total.model)
    _refill(result, _content_of(parcel))


def _sealed(shareable: Any, envelope: list[bytes]) -> Any:
    return _refill(copy.copy(shareable), {_ENVELOPE: join(envelope)})


def _envelope_in(shareable: Any, sender: str, component: str) -> list[bytes]:
    if _ENVELOPE not in shareable:
        raise InputError(f"{sender} sent a plain message: its job lacks {__name__}.{component}")
    return split(shareable[_ENVELOPE])


def _subject(ctx: Any) -> str:
    task, id = ctx.get_prop(_Prop.TASK_NAME), ctx.get_prop(_Prop.TASK_ID)
    return f"task {task} {id} of job {ctx.get_job_id()}"


def _refuse_peers(shareable: Any, ctx: Any) -> Any:
    raise InputError("fx cannot code a task that one site gives to another")


class _Chains(dict[str, list[Any]]):
    """A job's filters by task and direction, with fx's first in and last out, whatever the task."""

    def __init__(self, chains: Any, first_in: list[Any], last_out: list[Any]) -> None:
        super().__init__(chains or {})
        self._first_in, self._last_out = first_in, last_out

    def get(self, key: str, default: Any = None) -> Any:
        listed = super().get(key) or []
        is_out = key.endswith(_constants.FilterKey.DELIMITER + _constants.FilterKey.OUT)
        return [*listed, *self._last_out] if is_out else [*self._first_in, *listed]


class _End(_Component):
    """FLARE exports a component's arguments from the attributes of the same names."""

    state: str | None
    system_panic: Callable[[str, Any], None]
    _begin: Callable[[Any, Any], Hub | Site]
    _pack: Callable[[Any, Any], Any]
    _unpack: Callable[[Any, Any], Any]
    _started: Any = None
    _failure = "its run has not begun"

    @property
    def _party(self) -> Any:
        if self._started is None:
            raise InputError(f"fx did not start: {self._failure}")
        return self._started

    def _install(self, tables: Any, ctx: Any, incoming: str, outgoing: str) -> None:
        steps = self._unpack, self._pack, _refuse_peers
        first, last, peers = ([SimpleNamespace(process=step)] for step in steps)
        # A party's own privacy filters run before the job's, and must see the weights.
        if scope := ctx.get_prop(_Prop.SCOPE_OBJECT):
            own = getattr(scope, incoming) or {}
            setattr(scope, incoming, {**own, "in": [*first, *own.get("in", [])]})
            first = []
        setattr(tables, incoming, _Chains(getattr(tables, incoming), first, peers))
        setattr(tables, outgoing, _Chains(getattr(tables, outgoing), peers, last))

    def _folder(self, ctx: Any) -> str:
        job = ctx.get_job_id()
        root = self.state or ctx.get_workspace().get_run_dir(job)
        return os.path.join(root, f"fx-{job}-{ctx.get_identity_name()}")

    def handle_event(self, event: str, ctx: Any) -> None:
        if event == _Event.START_RUN:
            try:
                self._started = self._begin(ctx.get_prop(_Prop.RUNNER), ctx)
            except Exception as error:  # The first task fails, which the other end sees too.
                self._failure = str(error)
        elif event == _Event.BEFORE_PULL_TASK and isinstance(self._started, Site):
            ctx.set_prop(_HELLO, self._party.hello(), private=False, sticky=False)
        elif event == _Event.END_RUN and self._started:
            self._party.close()


class ServerFilters(_End):
    """The server's component. Only the models of `train_tasks` are coded with loss."""

    def __init__(
        self,
        spec: str,
        state: str | None = None,
        train_tasks: list[str] | None = None,
        sites: dict[str, str] | None = None,
        history: str | None = None,
        table: bool = False,
        keep: int = 2,
    ) -> None:
        super().__init__()
        self.spec, self.state, self.train_tasks, self.sites = spec, state, train_tasks, sites
        self.history, self.table, self.keep = history, table, keep
        self._round, self._announces_rounds = 0, False
        self._out: set[str] = set()
        self._trained_in: dict[str, int] = {}  # Each site's last round.
        self._lock = threading.Lock()

    def _begin(self, runner: Any, ctx: Any) -> Hub:
        self._install(runner.config, ctx, "task_result_filters", "task_data_filters")
        options: Any = {name: getattr(self, name) for name in ("sites", "history", "table", "keep")}
        self._runner, self._seal = runner, Seal(self.spec)
        everyone = ctx.get_engine().get_clients  # From these a workflow chooses its sites.
        ctx.get_engine().get_clients = lambda: [c for c in everyone() if c.name not in self._out]
        return Hub(self._seal, rebase=True, state=self._folder(ctx), **options)

    def handle_event(self, event: str, ctx: Any) -> None:
        super().handle_event(event, ctx)
        if event == _Event.ABOUT_TO_END_RUN:  # Or a removed site would never hear of the end.
            self._out = set()
        elif event == _ROUND_STARTED:  # It comes before the round's sites are chosen.
            self._announces_rounds = True
            try:
                self._read_keys(self._party)
            except Exception as error:  # FLARE would go on with the old keys.
                self.system_panic(f"fx cannot start the round: {error}", ctx)

    def _read_keys(self, hub: Hub) -> None:
        seal, sites = Seal(self.spec), self.sites or {}
        if not seal.opens(self._seal.probe()):
            hub.set_pipeline(seal)
            self._seal = seal
        for site, own in sites.items():
            try:
                hub.set_site(site, own)
            except InputError as problem:
                logger.warning("Site '%s' is left out: %s", site, problem)
                hub.remove_site(site)
        self._out = {site for site in sites if not hub.admits(site)}
        if sites and self._out == set(sites):  # FedAvg would save an empty model.
            raise InputError("no site's key can be read")

    def _pack(self, task: Any, ctx: Any) -> Any:
        site = ctx.get_peer_context().get_identity_name()
        try:
            return _sealed(task, self._envelope_for(self._party, site, task, ctx))
        except Exception as error:  # FLARE would cancel the task for all sites, and go on.
            self.system_panic(f"fx cannot send a task to site '{site}': {error}", ctx)
            raise

    def _envelope_for(self, hub: Hub, site: str, task: Any, ctx: Any) -> list[bytes]:
        trains = ctx.get_prop(_Prop.TASK_NAME) in (self.train_tasks or ["train"])
        with self._lock:
            if trains and hub.is_masked:
                gather(hub, self._runner, ctx.get_prop(_Prop.TASK_ID), ctx)
            # If the workflow counts no rounds, a site's second training task starts the next one.
            is_next = trains and self._trained_in.get(site) == self._round
            round = task.get_header("current_round", self._round + is_next)
            if round != self._round and not self._announces_rounds:
                self._read_keys(hub)
            self._round = round
            if trains:
                self._trained_in[site] = round
        if hello := ctx.get_peer_context().get_prop(_HELLO):
            # After the first round, a site may learn of a new key only from this task.
            with contextlib.suppress(*[InputError] if round else []):
                hub.hear(site, hello)
        parcel = _parcel_of(task, round, _TASK_KINDS if trains else {})
        for key, record in parcel.records.items():
            if record.kind is Kind.MODEL:
                parcel.records[key] = hub.publish_for(site, record.arrays, round)
        return hub.pack(site, parcel, _subject(ctx))

    def _unpack(self, result: Any, ctx: Any) -> Any:
        if _ENVELOPE not in result and result.get_return_code() != _constants.ReturnCode.OK:
            return _refill(result, {})  # FLARE reports a site's failure without any filter.
        site = ctx.get_peer_context().get_identity_name()
        envelope = _envelope_in(result, f"site '{site}'", "SiteFilters")
        parcel = self._party.unpack(site, envelope, _subject(ctx))
        if any(record.kind is Kind.MASKED for record in parcel.records.values()):
            ctx.set_prop(FILL, partial(_fill, result, parcel), private=True, sticky=False)
        return _refill(result, _content_of(parcel))


class SiteFilters(_End):
    """A site's component. A result is coded with loss only if its task's model was."""

    def __init__(
        self, spec: str, state: str | None = None, start: str | None = None, own: str | None = None
    ) -> None:
        super().__init__()
        self.spec, self.state, self.start, self.own = spec, state, start, own

    def _begin(self, runner: Any, ctx: Any) -> Site:
        self._install(runner, ctx, "task_data_filters", "task_result_filters")
        name = ctx.get_identity_name()
        return Site(self.spec, name, state=self._folder(ctx), start=self.start, own=self.own)

    def _unpack(self, task: Any, ctx: Any) -> Any:
        envelope = _envelope_in(task, "the server", "ServerFilters")
        try:
            parcel = self._party.unpack(envelope, _subject(ctx))
        except InputError:  # The keys in use serve until the server has changed its own.
            self._party.set_pipeline(self.spec, self.own)
            parcel = self._party.unpack(envelope, _subject(ctx))
        trains = any(record.kind is Kind.MODEL for record in parcel.records.values())
        ctx.set_prop(_TASK, (parcel.round, trains), private=True, sticky=False)
        return _refill(task, _content_of(parcel))

    def _pack(self, result: Any, ctx: Any) -> Any:
        round, trains = ctx.get_prop(_TASK)
        parcel_of = _masked_parcel_of if self._party.is_masked else _parcel_of
        parcel = parcel_of(result, round, _RESULT_KINDS if trains else {})
        return _sealed(result, self._party.pack(parcel, _subject(ctx)))


def add(
    recipe: Any,
    spec: str,
    *,
    state: str | os.PathLike[str] | None = None,
    start: str | os.PathLike[str] | None = None,
    own: str | None = None,
    history: str | os.PathLike[str] | None = None,
    **server: Any,
) -> None:
    """Codes every task and result of the recipe's job. Each party looks up the paths for itself."""
    if recipe._tensor_streaming_added:
        raise InputError("fx takes the place of tensor streaming: drop enable_tensor_streaming()")
    folder, first, rounds = (os.fspath(path) if path else None for path in (state, start, history))
    job = recipe._job
    # Or the job would ship a copy of this package's source, which lacks libfx.
    job.set_app_packages([*job.job.app_packages, __package__])
    job.to_server(ServerFilters(spec, folder, history=rounds, **server), id="fx")
    recipe._add_to_client_apps(SiteFilters(spec, folder, first, own), id="fx")
    # The server may decode one result for longer than the five seconds that another site waits.
    for party in job._deploy_map.keys() - {"server"}:
        job._deploy_map[party].app_config.additional_params.setdefault("task_check_timeout", 600)
