"""A client mod and a Grid that code a Flower app's messages. fx-federation(7) shows their use.

They only move envelopes between a Hub and its Sites. Each request has a random ticket, which is
part of its subject and of its reply's, so that no reply can pass for another.
"""

from __future__ import annotations

import contextlib
import importlib
import logging
import os
import secrets
import shutil
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._envelope import Seal
from ._flower_records import (
    KEY,
    content_of,
    flwr,
    remainder,
    tensors_of,
    unwrap,
    weight_of,
    with_weight,
    wrap,
)
from ._library import Error, InputError, MissingBaseError
from ._masks import would_leak
from ._messages import Pipeline, Snapshot
from ._records import part_of
from .federation import Hub, Kind, NoSum, Parcel, Record, Resend, Site

__all__ = ["Grid", "mod"]

if TYPE_CHECKING:
    _FlowerGrid = object
else:
    _FlowerGrid = importlib.import_module("flwr.serverapp").Grid

_NOT_LOADED, _APP_RAISED, _MOD_REFUSED = 1, 2, 6  # Flower's error codes.
_FROM_APP = 1 << 16  # Added to an app's error code on the wire: it shows that the mod is there.
_PULL_SECONDS = 3  # Between two pulls, as in Flower's deployed grid, which does not name it.
_FAREWELL_SECONDS = 60  # How long the end of a run waits for a node.
_ABANDONED_SECONDS = 30 * 24 * 3600  # A state that rests so long belongs to no run.

# A NumPyClient gets one model under two keys.
_SAME_CHANNEL = {"evaluateins.parameters": "fitins.parameters"}

_log = logging.getLogger(KEY)
if not _log.hasHandlers():  # Flower's own logger is the one that reaches `flwr log`.
    _log.parent = logging.getLogger("flwr")


def _subject(run: int, request: Any, ticket: str) -> str:
    return f"{request.message_type} {ticket} in run {run}"


def _refusal(error: Exception) -> Any:
    hint = getattr(error, "hint", "")
    return flwr.Error(_MOD_REFUSED, f"{KEY}: {error}" + (f"; {hint}" if hint else ""))


def _folder(state: str | Path | None, run: object, party: object) -> Path:
    """A party's own folder. Clears away those of runs that never said that they were over."""
    root = Path(state or Path(os.environ.get("FLWR_HOME") or Path.home() / ".flwr", KEY))
    root.mkdir(0o700, parents=True, exist_ok=True)
    folder = root / f"fx-run-{run}-{party}"
    folder.mkdir(0o700, exist_ok=True)
    folder.touch()
    for other in root.glob("fx-run-*-*"):
        with contextlib.suppress(OSError):  # Its party may be removing it too.
            if time.time() - other.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(other)
    return folder


def _given(setting: Any, context: Any) -> Any:
    return setting(context) if callable(setting) else setting


def _first_model(start: Any, *, scalars: bool) -> Any:
    """Those of its tensors that `tensors_of` takes from a record."""
    if isinstance(start, flwr.ArrayRecord):
        return tensors_of(start, scalars=scalars)
    model = Snapshot.open(start) if isinstance(start, (str, os.PathLike)) else Snapshot.over(start)
    return part_of(model, [name for name, shape in model.shapes.items() if shape or scalars])


def mod(
    pipeline: str | Pipeline | Callable[[Any], str | Pipeline],
    *,
    state: str | Path | Callable[[Any], str | Path] | None = None,
    start: Any = None,
    own: str | Callable[[Any], str] | None = None,
) -> Callable[[Any, Any, Callable[[Any, Any], Any]], Any]:
    """The ClientApp's end. List it first, so that other mods see the app's own records.

    Each argument may be a function of the node's context.
    """
    for spec in pipeline, own:
        if isinstance(spec, str):
            Seal(spec)  # A wrong SPEC or a missing key fails now, not at the first message.

    def fx_mod(message: Any, context: Any, call_next: Callable[[Any, Any], Any]) -> Any:
        request = message.metadata
        try:
            ticket, envelope = unwrap(message.content)
            subject = _subject(request.run_id, request, ticket)
            site: Site = Site(
                _given(pipeline, context),
                str(request.dst_node_id),
                state=_folder(_given(state, context), request.run_id, request.dst_node_id),
                start=None
                if start is None
                else lambda: _first_model(_given(start, context), scalars=site.is_masked),
                own=_given(own, context),
            )
            try:
                parcel = site.unpack(envelope, subject)
            except MissingBaseError:
                return flwr.Message(wrap(ticket, site.ask_again(subject)), reply_to=message)
            if parcel.facts["over"]:
                site.close()
                return flwr.Message(flwr.RecordDict(), reply_to=message)
            round, models = parcel.round, parcel.facts["models"]
            inner = flwr.Message(content_of(parcel), metadata=request)
            del parcel
            try:
                reply = call_next(inner, context)
            except Exception as error:  # The reply is the one that Flower would make of it.
                _log.exception("ClientApp raised an exception")
                failure = flwr.Error(_APP_RAISED + _FROM_APP, f"{type(error)}:<'{error}'>")
                return flwr.Message(failure, reply_to=message)
            del inner  # The app's copy of the model need not outlive it.
            if reply.has_error():
                answer = flwr.Error(reply.error.code + _FROM_APP, reply.error.reason)
            else:
                parcel = _upload(reply.content, round, models, is_masked=site.is_masked)
                answer = wrap(ticket, site.pack(parcel, subject))
            return flwr.Message(answer, metadata=reply.metadata)
        except (Error, OSError) as error:
            _log.error("%s", _refusal(error).reason)
            return flwr.Message(_refusal(error), reply_to=message)

    return fx_mod


def _upload(content: Any, round: int, models: Collection[str], *, is_masked: bool) -> Parcel:
    found = {
        key: tensors_of(record, scalars=is_masked) for key, record in content.array_records.items()
    }
    taken = {key: arrays for key, arrays in found.items() if arrays}
    records = {k: Record(a, Kind.MODEL if k in models else Kind.GUESS) for k, a in taken.items()}
    weight = weight_of(content)
    if is_masked:
        for key, record in content.array_records.items():
            for name in (n for n, array in record.items() if array.data and n not in found[key]):
                raise would_leak(f"array '{name}' of '{key}'", "it holds no numbers that fx knows")
        if records and weight is None:
            raise InputError("a masked reply needs its weight as the metric 'num-examples'")
        content = with_weight(content, 1) if records else content
    data = remainder(content, taken)
    return Parcel(round, records, data=data, weight=1 if weight is None else weight)


def _stated_round(message: Any) -> int | None:
    """Flower's strategies give it in their config, and its workflows as the group."""
    configs = message.content.config_records.values()
    stated = [*(str(config.get("server-round")) for config in configs), message.metadata.group_id]
    return next((int(text) for text in stated if text.isdecimal() and len(text) < 10), None)


def _asks_for_training(message: Any) -> bool:
    is_training = message.metadata.message_type.partition(".")[0] == "train"
    return is_training and any(message.content.array_records.values())


@dataclass
class _Request:
    """A message of the strategy's that awaits its reply."""

    metadata: Any
    parcel: Parcel
    subject: str = ""
    resent_as: str | None = None
    is_for_sum: bool = False
    reply: Any = None  # Its metadata, once it has come.
    answer: Any = None  # The content or the error for the strategy, or a parcel that lacks the sum.


_Turn = tuple[int, str]  # A round that the app states, and a type of message.


@dataclass
class _Past:
    """What earlier calls have sent on a channel."""

    turns: set[_Turn | None] = field(default_factory=set)
    nodes: set[int] = field(default_factory=set)  # Those of the last call.
    has_groups: bool = False


class Grid(_FlowerGrid):
    """The ServerApp's end, around Flower's `grid`. Threads may share it.

    `models` names the records that are known to be models, and `keep` is how many of the latest a
    late reply may be based on. The other options are those of a Hub.
    """

    def __init__(
        self,
        grid: Any,
        pipeline: str | Pipeline,
        *,
        state: str | Path | None = None,
        models: Collection[str] = (),
        keep: int = 4,
        **options: Any,
    ) -> None:
        self._grid, self._pipeline = grid, pipeline
        self._models = [models] if isinstance(models, str) else list(models)
        # Flower never starts a ServerApp again, so this state ends with the object.
        folder = _folder(state, secrets.token_hex(8), "server")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.hub = Hub(pipeline, rebase=True, state=folder, keep=keep, **options)
        self._lock = threading.RLock()
        self._round = 1
        self._asked: set[int] = set()  # The nodes that have had a message in this round.
        self._past: dict[str, _Past] = {}
        self._requests: dict[str, _Request] = {}
        self._reached: dict[int, str] = {}  # Each node that has the mod, and a type that it takes.
        self._last_had_sum = False

    def __enter__(self) -> Grid:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Tells the nodes that the run is over, so that every party removes its state."""
        try:
            farewell = Parcel(self._round, facts={"over": True})
            messages = [
                flwr.Message(flwr.RecordDict(), node, kind)
                for node in self.get_node_ids()
                if (kind := self._reached.pop(node, None))
            ]
            for message in messages:
                message.content = self._pack(_Request(message.metadata, farewell))
            if messages:
                self._grid.send_and_receive(messages, timeout=_FAREWELL_SECONDS)
        finally:
            self.hub.close()

    def set_run(self, run: Any) -> None:
        self._grid.set_run(run)

    @property
    def run(self) -> Any:
        return self._grid.run

    def create_message(self, *arguments: Any, **keywords: Any) -> Any:
        return self._grid.create_message(*arguments, **keywords)

    def get_node_ids(self) -> Any:
        return [node for node in self._grid.get_node_ids() if self.hub.admits(str(node))]

    def get_nodes(self) -> Any:
        return [node for node in self._grid.get_nodes() if self.hub.admits(str(node.node_id))]

    def push_messages(self, messages: Iterable[Any]) -> list[str]:
        admitted = self.hub.admits  # As a grid does, this leaves a refused message out of its list.
        messages = [m for m in messages if admitted(str(m.metadata.dst_node_id))]
        if not messages:
            return []
        with self._lock:
            is_for_sum = self.hub.is_masked and any(map(_asks_for_training, messages))
            if is_for_sum:
                self._check_sample(messages)
            published = self._publish(messages)
            requests = [
                _Request(m.metadata, self._download(m, published), is_for_sum=is_for_sum)
                for m in messages
            ]
            coded = [flwr.Message(self._pack(each), metadata=each.metadata) for each in requests]
        ids = list(self._grid.push_messages(coded))
        # A grid writes each id into the metadata, and may leave a refused one out of its list.
        accepted = set(ids)
        for request in requests:
            if request.metadata.message_id in accepted:
                self._requests[request.metadata.message_id] = request
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Any]:
        ids = list(message_ids)
        awaited = [each for each in map(self._requests.get, ids) if each and not each.reply]
        asked = {each.resent_as or each.metadata.message_id: each for each in awaited}
        for reply in self._grid.pull_messages(list(asked)) if asked else ():
            request = asked[reply.metadata.reply_to_message_id]
            request.answer = self._answer(request, reply)
            request.reply = None if request.answer is None else reply.metadata
        self._sum(is_time_up=False)
        return self._take_replies(ids)

    def _take_replies(self, ids: list[str]) -> list[Any]:
        replies = []
        for message_id in ids:
            request = self._requests.get(message_id)
            if request and request.reply and not request.is_for_sum:
                del self._requests[message_id]
                request.reply.__dict__["_reply_to_message_id"] = message_id  # It has no setter.
                replies.append(flwr.Message(request.answer, metadata=request.reply))
        return replies

    def send_and_receive(
        self, messages: Iterable[Any], *, timeout: float | None = None
    ) -> list[Any]:
        ids = self.push_messages(messages)
        start, replies = time.monotonic(), self.pull_messages(ids)
        while any(i in self._requests for i in ids):
            if timeout is not None and time.monotonic() - start >= timeout:
                self._sum(is_time_up=True)
                replies += self._take_replies(ids)
                break
            time.sleep(getattr(self._grid, "pull_interval", _PULL_SECONDS))
            replies += self.pull_messages(ids)
        for message_id in ids:
            self._requests.pop(message_id, None)
        # A strategy would log these errors, and go through all its rounds without training.
        for error in (reply.error for reply in replies if reply.has_error() and not self._reached):
            if error.code == _NOT_LOADED:
                raise InputError(
                    "no node could load the ClientApp; a node's log has the cause, which may be "
                    "the app's own, a wrong SPEC, a missing key, or a lack of fx's wheel"
                )
            if error.code in (_APP_RAISED, _MOD_REFUSED):
                raise InputError(
                    "no node has sent a coded reply; does the ClientApp have fx_pipelines.flower.mod"
                    f", with the same SPEC and key? The first error is: {error.reason}"
                )
        return replies

    def _check_sample(self, messages: list[Any]) -> None:
        count = len({message.metadata.dst_node_id for message in messages})
        if count < self.hub.roster_size:
            self.hub.set_pipeline(self._pipeline)  # The roster may have changed.
        if count < (size := self.hub.roster_size):
            raise InputError(
                f"the strategy has sampled {count} nodes, and a masked sum needs all {size} of the "
                f"roster: give it fraction_train=1.0 and min_train_nodes={size}"
            )

    def _sum(self, *, is_time_up: bool) -> None:
        """Gives each reply the average and an equal share of the weight, once all have come."""
        with self._lock:
            requests = [each for each in self._requests.values() if each.is_for_sum]
            if not requests or not (is_time_up or all(each.reply for each in requests)):
                return
            for request in requests:
                request.is_for_sum = False
            waiting = [each for each in requests if isinstance(each.answer, Parcel)]
            try:
                total = self.hub.sum(str(each.metadata.dst_node_id) for each in requests)
            except NoSum as problem:
                self._fail(requests, problem)
                return
            self._last_had_sum = True
            for request in waiting:
                parcel = request.answer
                parcel.records = dict.fromkeys(parcel.records, Record(total.model))
                request.answer = with_weight(content_of(parcel), total.weight / len(waiting))

    def _fail(self, requests: list[_Request], problem: NoSum) -> None:
        """A strategy logs errors and goes on, which is right only if the next round may succeed."""
        for request in requests:
            if isinstance(request.answer, flwr.Error):
                node, reason = request.metadata.dst_node_id, request.answer.reason
                problem.args = (f"{problem}; node {node} says: {reason}",)
                break
        may_go_on, self._last_had_sum = self._last_had_sum, False
        if not may_go_on:
            for request in requests:
                del self._requests[request.metadata.message_id]
            raise problem
        _log.error("%s", _refusal(problem).reason)
        for request in requests:
            if isinstance(request.answer, Parcel):
                request.answer = _refusal(problem)

    def _count_round(self, messages: list[Any]) -> _Turn | None:
        """If the app states no round, a node's second message starts the next one."""
        stated, nodes = _stated_round(messages[0]), {m.metadata.dst_node_id for m in messages}
        round = self._round + bool(nodes & self._asked) if stated is None else stated
        self._round, self._asked = round, nodes | self._asked if round == self._round else nodes
        return None if stated is None else (stated, messages[0].metadata.message_type)

    def _publish(self, messages: list[Any]) -> dict[str, dict[int, Record]]:
        """Each channel's record for each node, unless the messages differ in its model."""
        turn = self._count_round(messages)
        records: dict[str, list[tuple[int, Any]]] = {}
        for message in messages:
            for key, record in message.content.array_records.items():
                channel = _SAME_CHANNEL.get(key, key)
                records.setdefault(channel, []).append((message.metadata.dst_node_id, record))
        published = {}
        for channel, sent in records.items():
            first, nodes = sent[0][1], [node for node, _ in sent]
            if (arrays := tensors_of(first, scalars=self.hub.is_masked)) and all(
                dict(r) == dict(first) for _, r in sent
            ):
                published[channel] = self._share(Snapshot.over(arrays), channel, nodes, turn)
        return published

    def _share(
        self, model: Snapshot, channel: str, nodes: list[int], turn: _Turn | None
    ) -> dict[int, Record]:
        """A lossy step from another group's model would leave these nodes with much of that one.

        A strategy that has one model makes one call in each turn, and may sample any nodes for it.
        """
        past, guess = self._past.setdefault(channel, _Past()), channel not in self._models
        if turn and turn not in past.turns and len(nodes) > 1 and not past.has_groups:
            guess = guess or past.nodes.isdisjoint(nodes)
            model = self.hub.publish(model, self._round, channel, guess=guess)
            records = dict.fromkeys(nodes, Record(model, Kind.MODEL, channel))
        else:
            publish = self.hub.publish_for
            records = {n: publish(str(n), model, self._round, channel, guess=guess) for n in nodes}
            past.has_groups |= any(record.channel != channel for record in records.values())
        past.turns.add(turn)
        past.nodes = set(nodes)
        return records

    def _download(self, message: Any, published: dict[str, dict[int, Record]]) -> Parcel:
        content, records = message.content, {}
        for key, record in content.array_records.items():
            channel = _SAME_CHANNEL.get(key, key)
            if channel in published:
                records[key] = published[channel][message.metadata.dst_node_id]
            elif arrays := tensors_of(record, scalars=False):
                records[key] = Record(arrays, Kind.EXACT)
        data = remainder(content, {key: record.arrays for key, record in records.items()})
        return Parcel(self._round, records, {"over": False, "models": self._models}, data)

    def _pack(self, request: _Request) -> Any:
        ticket, node = secrets.token_hex(8), str(request.metadata.dst_node_id)
        request.subject = _subject(self.run.run_id, request.metadata, ticket)
        return wrap(ticket, self.hub.pack(node, request.parcel, request.subject, can_ask=True))

    def _answer(self, request: _Request, reply: Any) -> Any:
        """The content or the error for the strategy, or None if the request went out again."""
        node, kind = request.metadata.dst_node_id, request.metadata.message_type
        if reply.has_error():
            if reply.error.code < _FROM_APP // 2:
                return reply.error
            self._reached[node] = kind
            return flwr.Error(reply.error.code - _FROM_APP, reply.error.reason)
        try:
            _, envelope = unwrap(reply.content)
            parcel = self.hub.unpack(str(node), envelope, request.subject, request.parcel.round)
            is_masked = any(each.kind is Kind.MASKED for each in parcel.records.values())
            request.is_for_sum |= is_masked
            content = parcel if is_masked else content_of(parcel)
        except Resend:
            content = self._resend(request)
        except (ValueError, KeyError, TypeError) as error:  # One node must not end the run.
            return _refusal(error)
        self._reached[node] = kind
        return content

    def _resend(self, request: _Request) -> Any:
        """Returns None, or the error for the strategy."""
        first = request.metadata
        if request.resent_as:
            return _refusal(InputError(f"node {first.dst_node_id} cannot decode the model"))
        task = getattr(first, "dst_task_id", None)  # Only in recent releases.
        again = flwr.Message(
            self._pack(request),
            first.dst_node_id,
            first.message_type,
            ttl=first.ttl,
            group_id=first.group_id,
            **({} if task is None else {"dst_task_id": task}),
        )
        request.resent_as = next(iter(self._grid.push_messages([again])), None)
        if not request.resent_as:
            return _refusal(InputError(f"the grid refused the model for node {first.dst_node_id}"))
        return None
