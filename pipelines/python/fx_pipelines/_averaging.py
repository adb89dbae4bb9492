"""Averages the sites' dicts of arrays, and reports which is off. fx_pipelines(3) has an example."""

from __future__ import annotations

import ctypes as c
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Union

from numpy.typing import ArrayLike

from ._convert import bytes_argument, lend, take_bytes
from ._library import (
    OPTIONS_SIZE,
    AverageOptions,
    InputError,
    OptimizerOptions,
    Site,
    SiteSummary,
    call,
    lib,
    options,
    own,
    text_argument,
)
from ._messages import Pipeline, Snapshot, _heading, _pipe_of, _snapshot_of, _table


class MaskedUpload:
    """One site's masked upload, checked and ready for `average`. The pipeline gives any key."""

    def __init__(
        self,
        message: bytes,
        pipeline: str | Pipeline | None = None,
        *,
        round: int | None = None,
        subject: str | None = None,
    ) -> None:
        self._handle, pipe = c.c_void_p(), _pipe_of(pipeline or "zstd")
        given, demand = bytes_argument(message), _heading(round, subject)
        call(lib.fx_pipe_decode_upload, pipe, given, demand, c.byref(self._handle))
        own(self._handle, lib.fx_snapshot_free)


Model = Mapping[str, ArrayLike]
Upload = Union[Model, MaskedUpload, bytes]


def _words(settings: Mapping[str, object]) -> c.Array[c.c_char_p]:
    given = [f"{name}={value}" for name, value in settings.items()]
    return (c.c_char_p * (len(given) + 1))(*(text_argument(word, "a setting") for word in given))


def _settings(**settings: float | str | None) -> c.Array[c.c_char_p]:
    given = {n: v for n, v in settings.items() if v is not None and v is not False}
    return _words({n: v if isinstance(v, (bool, str)) else float(v) for n, v in given.items()})


def _optional(text: str | None, what: str) -> bytes | None:
    return None if text is None else text_argument(text, what)


def _text(text: bytes | None) -> str | None:
    return None if text is None else text.decode(errors="replace")


class Optimizer:
    """A server optimizer: "sgd", "adam", "yogi" or "adagrad". It keeps its moments."""

    def __init__(
        self,
        name: str,
        *,
        learning_rate: float | None = None,
        momentum: float | None = None,
        nesterov: bool = False,
        beta1: float | None = None,
        beta2: float | None = None,
        tau: float | None = None,
        pipeline: str | Pipeline | None = None,
    ) -> None:
        self._pipe = None if pipeline is None else _pipe_of(pipeline)
        settings = _settings(
            learning_rate=learning_rate,
            momentum=momentum,
            nesterov=nesterov,
            beta1=beta1,
            beta2=beta2,
            tau=tau,
        )
        how = OptimizerOptions(text_argument(name, "the name"), pipe=self._pipe, settings=settings)
        self._handle, size = c.c_void_p(), c.c_size_t(c.sizeof(how))
        call(lib.fx_server_optimizer_new_sized, size, c.byref(self._handle), c.byref(how))
        own(self._handle, lib.fx_server_optimizer_free)

    def save(self) -> bytes:
        """All that `restore` needs, encrypted if the pipeline encrypts."""
        return take_bytes(lib.fx_server_optimizer_save, self._handle)

    def restore(self, state: bytes) -> None:
        call(lib.fx_server_optimizer_restore, self._handle, bytes_argument(state))


@dataclass(frozen=True)
class SiteReport:
    """How one site's update compares with the others'."""

    name: str
    weight: float
    norm: float
    cosine: float | None
    tensor: str | None
    marks: tuple[str, ...]
    copy_of: str | None
    warning: str | None
    clipped: bool
    skipped: bool = False
    refused: bool = False


@dataclass(frozen=True)
class Report:
    """An entry for each site, in their order. As a string, it is a table for a log."""

    sites: tuple[SiteReport, ...]
    text: str
    lora_rank: int | None = None
    lora_lost: float = 0.0

    def __str__(self) -> str:
        return self.text


def _site_reports(rows: list[SiteSummary]) -> Iterator[SiteReport]:
    names = [site.name.decode(errors="surrogateescape") for site in rows]
    for name, site in zip(names, rows):
        yield SiteReport(
            name,
            site.weight,
            site.norm,
            None if math.isnan(site.cosine) else site.cosine,
            _text(site.tensor),
            tuple(mark.decode() for mark in itertools.takewhile(bool, site.marks)),
            names[site.copy_of] if site.copy else None,
            _text(site.warning),
            site.clipped,
            site.skipped,
            site.refused,
        )


def _sites(
    sites: Mapping[str, Upload] | Iterable[Upload],
    weights: Mapping[str, float] | Iterable[float] | None,
) -> list[Site]:
    names = list(sites) if isinstance(sites, Mapping) else None
    given = sites.values() if isinstance(sites, Mapping) else sites
    models = [MaskedUpload(site) if isinstance(site, bytes) else site for site in given]
    if not all(isinstance(model, (Mapping, MaskedUpload)) for model in models):
        raise InputError("each site must be a mapping of names to arrays, or a masked upload")
    if isinstance(weights, Mapping):
        if names is None or set(weights) != set(names):
            raise InputError(f"the weights are for {list(weights)}, and the sites are {names}")
        weights = [weights[name] for name in names]
    numbers = None if weights is None else [float(weight) for weight in weights]
    if numbers is not None and len(numbers) != len(models):
        raise InputError(f"there are {len(numbers)} weights for {len(models)} sites")

    entries = []
    for i, model in enumerate(models):
        name = None if names is None else text_argument(names[i], "a site's name")
        if isinstance(model, (Snapshot, MaskedUpload)):
            entries.append(lend(Site(name, snapshot=model._handle), model))
        else:
            arrays, count = _table(model)
            entries.append(lend(Site(name, arrays=arrays, count=count), arrays))
        if numbers:
            entries[i].weight = numbers[i]
    return entries


def _take_report(found: c.c_void_p) -> Report:
    own(found, lib.fx_round_report_free)
    pointers = (lib.fx_round_report_site(found, c.c_size_t(i)) for i in itertools.count())
    rows = [pointer.contents for pointer in itertools.takewhile(bool, pointers)]
    text, lost = lib.fx_round_report_text(found).decode(), c.c_double()
    rank = lib.fx_round_report_lora(found, c.byref(lost))
    return Report(tuple(_site_reports(rows)), text, rank or None, lost.value)


def _run(
    sites: list[Site],
    base: Model | None,
    model: c.c_void_p | None,
    like: Model | None = None,
    **fields: object,
) -> Report:
    start = None if base is None else _snapshot_of(base)
    names = None if like is None else _snapshot_of(like)
    how = AverageOptions(
        like=None if names is None else names._handle,
        base=None if start is None else start._handle,
        options=c.pointer(options()),
        **fields,
    )
    found = c.c_void_p()
    try:
        call(
            lib.fx_average_sized,
            c.c_size_t(c.sizeof(how)),
            OPTIONS_SIZE,
            (Site * len(sites))(*sites),
            c.c_size_t(len(sites)),
            c.byref(how),
            None if model is None else c.byref(model),
            c.byref(found),
        )
    except InputError as refusal:
        refusal.report = _take_report(found) if found else None
        raise
    return _take_report(found)


def average(
    sites: Mapping[str, Upload] | Iterable[Upload],
    weights: Mapping[str, float] | Iterable[float] | None = None,
    *,
    base: Model | None = None,
    method: str | None = None,
    trim: float | None = None,
    clip: float | None = None,
    updates: bool = False,
    partial: bool = False,
    like: Model | None = None,
    bad_sites: str | None = None,
    rank: int | str | None = None,
    roles: Mapping[str, str] | None = None,
    optimizer: Optimizer | None = None,
    dtype: str | None = None,
    strict: bool = False,
    round: int = 0,
    subject: str = "",
) -> tuple[Snapshot, Report]:
    """The next model, and the report on the sites. `base` is what the round started from."""
    model = c.c_void_p()
    found = _run(
        _sites(sites, weights),
        base,
        model,
        like=like,
        unweighted=weights is None,
        method=_optional(method, "the method"),
        settings=_settings(
            trim=trim, clip=clip, updates=updates, partial=partial, bad_sites=bad_sites, rank=rank
        ),
        roles=_words(roles or {}),
        optimizer=None if optimizer is None else optimizer._handle,
        dtype=_optional(dtype, "the dtype"),
        heading=_heading(round, subject),
        strict=strict,
    )
    return Snapshot._adopt(model), found


def report(
    sites: Mapping[str, Model] | Iterable[Model],
    weights: Mapping[str, float] | Iterable[float] | None = None,
    *,
    base: Model | None = None,
    method: str | None = None,
    trim: float | None = None,
    clip: float | None = None,
    updates: bool = False,
    partial: bool = False,
    like: Model | None = None,
    bad_sites: str | None = None,
    rank: int | str | None = None,
    roles: Mapping[str, str] | None = None,
) -> Report:
    """The report that `average` would give. It keeps no model, and gives no warning."""
    return _run(
        _sites(sites, weights),
        base,
        None,
        like=like,
        unweighted=weights is None,
        method=_optional(method, "the method"),
        settings=_settings(
            trim=trim, clip=clip, updates=updates, partial=partial, bad_sites=bad_sites, rank=rank
        ),
        roles=_words(roles or {}),
    )
