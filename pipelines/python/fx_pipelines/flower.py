"""A client mod and a Grid that code a Flower app's messages. fx-federation(7) shows their use.

The strategy keeps its exact model, and nodes hold a coded copy. A node's update is handed to the
strategy on top of the exact model, so whatever a download lost is still owed by the next
difference. The hub therefore keeps no residual, and FedAvg and FedAdam are served alike.
"""

from __future__ import annotations

import contextlib
import importlib
import itertools
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ._flower_parcel import KEY, Parcel, flwr, is_update, parts_of, record_of, tensors_of
from ._library import InputError, MissingBaseError
from ._messages import Arrays, Pipeline, Sender, Snapshot
from .federation import NO_VERSION, Download, Hub, Site

__all__ = ["Grid", "mod"]

if TYPE_CHECKING:
    _FlowerGrid = object
else:
    _FlowerGrid = importlib.import_module("flwr.serverapp").Grid

_APP_RAISED, _MOD_REFUSED = 2, 6  # Flower's error codes.
_PULL_SECONDS = 0.5  # Between two pulls, for a grid that names no interval of its own.

# A NumPyClient gets one model under two keys.
_SAME_CHANNEL = {"evaluateins.parameters": "fitins.parameters"}


def _subject(direction: str, run: int, request: Any) -> str:
    return f"{request.message_type} {direction} node {request.dst_node_id} in run {run}"


def _refusal(error: Exception) -> Any:
    hint = getattr(error, "hint", "")
    return flwr.Error(_MOD_REFUSED, f"{KEY}: {error}" + (f"; {hint}" if hint else ""))


def mod(pipeline: str | Pipeline) -> Callable[[Any, Any, Callable[[Any, Any], Any]], Any]:
    """The ClientApp's end. List it first, so that other mods see the app's own records."""

    def fx_mod(message: Any, context: Any, call_next: Callable[[Any, Any], Any]) -> Any:
        node = _Node(pipeline, message.metadata, parts_of(context.state))
        try:
            content = node.decode(message.content)
        except MissingBaseError:
            return flwr.Message(node.ask_for_whole(), reply_to=message)
        except InputError as error:
            return flwr.Message(_refusal(error), reply_to=message)
        reply = call_next(flwr.Message(content, metadata=message.metadata), context)
        if reply.has_error():
            return reply  # The state stays as it was, as it does when the app raises.
        content = node.encode(reply.content)
        context.state[KEY] = record_of(node.save())
        return flwr.Message(content, metadata=reply.metadata)

    return fx_mod


class _Node:
    """A node for the span of one message: Flower may run the next in another process."""

    def __init__(self, pipeline: str | Pipeline, request: Any, state: dict[str, bytes]) -> None:
        self._pipeline = Sender(pipeline)
        self._request = request
        self._state = state
        self._sites: dict[str, Site] = {}
        self._number = 0

    def decode(self, content: Any) -> Any:
        subject = _subject("to", self._request.run_id, self._request)
        parcel = Parcel.open(content, self._pipeline, subject, None)
        self._number = parcel.number
        for key, channel in parcel.channels.items():
            site = Site(self._pipeline, str(self._request.dst_node_id), channel)
            if channel in self._state:
                with contextlib.suppress(InputError):  # A damaged state is a lost one.
                    site.restore(self._state[channel])
            parcel.put_back(key, site.accept(Download.from_bytes(parcel.coded[key])))
            self._sites[channel] = site
        return parcel.records

    def ask_for_whole(self) -> Any:
        return self._seal(Parcel(flwr.RecordDict(), self._number, lacks_base=True))

    def encode(self, content: Any) -> Any:
        parcel = Parcel(flwr.RecordDict(dict(content)), self._number)
        for key, record in content.array_records.items():
            # A reply need not use the request's key. A channel's residual serves one record.
            own = [key] if key in self._sites else self._sites
            taken = {*parcel.channels.values(), *content} - {key}
            for channel in own:
                if channel not in taken and self._upload(parcel, key, tensors_of(record), channel):
                    break
        return self._seal(parcel)

    def _upload(self, parcel: Parcel, key: str, arrays: Arrays, channel: str) -> bool:
        """Codes the arrays that are an update of the channel's model, if there are any."""
        site = self._sites[channel]
        base: Arrays = dict(site.model or {})
        update = {
            name: array.astype(np.promote_types(array.dtype, base[name].dtype))
            for name, array in arrays.items()
            if _fits(array, base.get(name))
        }
        if not update or not is_update(update, base):
            return False
        parcel.take(key, update, channel, site.upload(update, self._number))
        parcel.dtypes[key] = {
            n: arrays[n].dtype.name for n in update if arrays[n].dtype != update[n].dtype
        }
        return True

    def _seal(self, parcel: Parcel) -> Any:
        return parcel.seal(self._pipeline, _subject("from", self._request.run_id, self._request))

    def save(self) -> dict[str, bytes]:
        return {**self._state, **{channel: site.save() for channel, site in self._sites.items()}}


def _fits(array: Any, base: Any) -> bool:
    """A server's optimizer may widen floats that the client narrows again, or the reverse."""
    if base is None or array.shape != base.shape:
        return False
    return bool(array.dtype == base.dtype or array.dtype.kind == base.dtype.kind == "f")


@dataclass(frozen=True)
class _Model:
    """One version of a channel, as the strategy gave it and as the nodes hold it."""

    hub: Hub
    version: str
    exact: Arrays
    coded: Snapshot

    def rebased(self, trained: Snapshot) -> Arrays:
        """A node's update, on top of the exact model."""
        arrays = dict(trained)
        for name, array in arrays.items():
            exact, coded = self.exact[name], self.coded[name]
            lost = exact != coded
            if lost.any():  # Never for bools, which cannot be subtracted.
                array[lost] += exact[lost].astype(array.dtype) - coded[lost]
        return arrays


@dataclass
class _Request:
    """A message of the strategy's that awaits its reply."""

    metadata: Any
    records: dict[str, Any]
    models: dict[str, _Model]  # By channel.
    number: int
    held_before: dict[str, str] = field(default_factory=dict)
    resent_as: str | None = None


class Grid(_FlowerGrid):
    """The ServerApp's end, around Flower's `grid`. Threads may share it.

    `keep` is how many of the latest models a late reply may be based on.
    """

    def __init__(self, grid: Any, pipeline: str | Pipeline, *, keep: int = 4) -> None:
        self._grid = grid
        self._pipeline = Sender(pipeline)
        self._keep = keep
        self._lock = threading.RLock()
        self._numbers = itertools.count()
        self._latest: dict[str, _Model] = {}
        self._held: dict[int, dict[str, str]] = {}  # Each node's version of each channel.
        self._requests: dict[str, _Request] = {}
        self._answered: set[int] = set()  # The nodes that are known to have the mod.

    def set_run(self, run: Any) -> None:
        self._grid.set_run(run)

    @property
    def run(self) -> Any:
        return self._grid.run

    def create_message(self, *arguments: Any, **keywords: Any) -> Any:
        return self._grid.create_message(*arguments, **keywords)

    def get_node_ids(self) -> Any:
        return self._grid.get_node_ids()

    def push_messages(self, messages: Iterable[Any]) -> list[str]:
        messages = list(messages)
        with self._lock:
            models = self._publish(messages)
            requests = [
                _Request(m.metadata, dict(m.content), models, next(self._numbers)) for m in messages
            ]
            coded = [flwr.Message(self._encode(r), metadata=r.metadata) for r in requests]
        ids = list(self._grid.push_messages(coded))
        # A grid writes each id into the metadata, and may leave a refused one out of its list.
        accepted = set(ids)
        for request in requests:
            if request.metadata.message_id in accepted:
                self._requests[request.metadata.message_id] = request
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Any]:
        asked = {self._requests[i].resent_as or i: i for i in message_ids if i in self._requests}
        replies = []
        for reply in self._grid.pull_messages(list(asked)) if asked else ():
            message_id = asked[reply.metadata.reply_to_message_id]
            answer = self._answer(self._requests[message_id], reply)
            if answer is not None:
                del self._requests[message_id]
                reply.metadata.__dict__["_reply_to_message_id"] = message_id  # It has no setter.
                replies.append(flwr.Message(answer, metadata=reply.metadata))
        return replies

    def send_and_receive(
        self, messages: Iterable[Any], *, timeout: float | None = None
    ) -> list[Any]:
        ids = self.push_messages(messages)
        start, replies = time.monotonic(), self.pull_messages(ids)
        while any(i in self._requests for i in ids):
            if timeout is not None and time.monotonic() - start >= timeout:
                break
            time.sleep(getattr(self._grid, "pull_interval", _PULL_SECONDS))
            replies += self.pull_messages(ids)
        for message_id in ids:
            self._requests.pop(message_id, None)
        # A strategy would log these errors, and go through all its rounds without training.
        codes = {reply.error.code if reply.has_error() else None for reply in replies}
        if replies and not self._answered and codes <= {_APP_RAISED, _MOD_REFUSED}:
            raise InputError(
                "no node has sent a coded reply; does the ClientApp have fx_pipelines.flower.mod, "
                f"with the same SPEC and key? The first error is: {replies[0].error.reason}"
            )
        return replies

    def _publish(self, messages: list[Any]) -> dict[str, _Model]:
        """Codes each model once. Where nodes get different ones under a key, those go exactly."""
        records: dict[str, dict[int, Any]] = {}
        for message in messages:
            for key, record in message.content.array_records.items():
                records.setdefault(_SAME_CHANNEL.get(key, key), {})[id(record)] = record
        models = {}
        for channel, found in records.items():
            first, *others = found.values()
            arrays = tensors_of(first)
            if arrays and all(dict(other) == dict(first) for other in others):
                models[channel] = self._latest[channel] = self._advance(channel, arrays)
        return models

    def _advance(self, channel: str, arrays: Arrays) -> _Model:
        last = self._latest.get(channel)
        if last and _layout(arrays) == _layout(last.exact) and is_update(arrays, last.exact):
            hub = last.hub
        else:
            hub = Hub(self._pipeline, channel, residual=False, keep=self._keep)
        coded = hub.publish(arrays, next(self._numbers))
        return _Model(hub, hub.version, arrays, coded)

    def _encode(self, request: _Request) -> Any:
        parcel = Parcel(flwr.RecordDict(request.records), request.number)
        held = self._held.setdefault(request.metadata.dst_node_id, {})
        request.held_before = dict(held)
        for key in list(parcel.records.array_records):
            channel = _SAME_CHANNEL.get(key, key)
            model = request.models.get(channel)
            if model and self._latest[channel].version == model.version:
                download = model.hub.download(request.held_before.get(channel, NO_VERSION))
                parcel.take(key, model.exact, channel, download.to_bytes())
                held[channel] = model.version
        return parcel.seal(self._pipeline, _subject("to", self.run.run_id, request.metadata))

    def _answer(self, request: _Request, reply: Any) -> Any:
        """The content or the error for the strategy, or None if the request went out again."""
        node = request.metadata.dst_node_id
        if reply.has_error():
            with self._lock:
                self._held[node] = request.held_before
            return reply.error
        try:
            subject = _subject("from", self.run.run_id, request.metadata)
            parcel = Parcel.open(reply.content, self._pipeline, subject, request.number)
            self._answered.add(node)
            if parcel.lacks_base:
                self._resend(request)
                return None
            for key, channel in parcel.channels.items():
                model = request.models[channel]
                trained = model.hub.receive(parcel.coded[key], request.number, str(node))
                parcel.put_back(key, model.rebased(trained))
        except (ValueError, KeyError, TypeError) as error:  # One node must not end the run.
            return _refusal(error)
        return parcel.records

    def _resend(self, request: _Request) -> None:
        first = request.metadata
        if request.resent_as:
            raise InputError(f"node {first.dst_node_id} cannot decode even the whole model")
        with self._lock:
            self._held.pop(first.dst_node_id, None)
            content = self._encode(request)
        again = flwr.Message(
            content, first.dst_node_id, first.message_type, ttl=first.ttl, group_id=first.group_id
        )
        request.resent_as = next(iter(self._grid.push_messages([again])), None)
        if not request.resent_as:
            raise InputError(f"the grid refused the whole model for node {first.dst_node_id}")


def _layout(arrays: Arrays) -> dict[str, object]:
    return {name: (array.dtype, array.shape) for name, array in arrays.items()}
