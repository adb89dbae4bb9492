"""A site's calls to the aggregator, over gRPC or REST, each of which ends in bounded time.

OpenFL's gRPC client retries for ever, its REST client hardly at all, and neither notices a peer that
has stopped answering. So their retries give way to one loop here, and a second thread sends a pulse.
By that, either side can tell a long task or a slow transfer from a party that has vanished.
"""

# mypy: disable-error-code="import", allow-subclassing-any

from __future__ import annotations

import contextlib
import copy
import logging
import queue
import threading
import time
from types import SimpleNamespace
from typing import Any

import grpc
from openfl.protocols.base_pb2 import NamedTensor

from .._library import Error
from ._releases import installed_release
from ._shared import FAILURE, PARCEL, PULSE, STOPPED, name_of

logger = logging.getLogger("fx_pipelines")

# In seconds: between attempts at a call, and how long a failed site tries to say so.
RETRY_INTERVAL = 2
LAST_WORDS = 20


class _CallFailed(Exception):
    """Carries gRPC's error past the loops of OpenFL 1.6 and 1.7, which would catch it."""


class _NoRetries(grpc.UnaryUnaryClientInterceptor, grpc.StreamUnaryClientInterceptor):
    def intercept_unary_unary(self, proceed: Any, details: Any, request: Any) -> Any:
        outcome = proceed(details, request)
        if isinstance(outcome, grpc.RpcError):
            raise _CallFailed from outcome
        return outcome

    intercept_stream_unary = intercept_unary_unary


def _own_connection(client: Any) -> Any:
    """A client for one thread, which tries each call once. REST connects anew for each anyway."""
    if not hasattr(client, "stub"):
        return client
    twin = copy.copy(client)
    twin.channel = SimpleNamespace(close=lambda: None)
    if installed_release().has_named_client:
        twin.resend_data_on_reconnection = False
    else:
        twin.interceptors = (_NoRetries(),)
    twin.reconnect()
    return twin


def _diagnose(problem: BaseException) -> tuple[str, bool]:
    """The cause of a failed call, and whether the aggregator itself refused it."""
    error: Any = problem.__cause__ if isinstance(problem, _CallFailed) else problem
    if isinstance(error, grpc.RpcError):
        cause = error.details() or error.code().name
        was_raised = cause.startswith("Exception calling application")
        return cause, was_raised or error.code() == grpc.StatusCode.UNAUTHENTICATED
    if not isinstance(error, OSError):  # As are all the errors of requests.
        raise problem
    response = getattr(error, "response", None)
    if response is not None and response.status_code in (400, 401):
        return response.text.rpartition("<p>")[2].partition("</p>")[0], True  # Flask's page.
    return str(error), False


class Link:
    """One thread at a time may use it."""

    def __init__(self, client: Any, site: str, patience: float) -> None:
        self._client, self._patience = client, patience
        self._site = () if installed_release().has_named_client else (site,)
        self._connection: Any = None
        self._heard = time.monotonic()
        self.restarts = 0  # Of the aggregator, as the pulse saw them.
        self._stopped: str | None = None
        self._has_pulse, self._closed = False, threading.Event()

    def get_tasks(self) -> Any:
        tasks, *rest = self._call(self._patience, "get_tasks")
        if tasks and name_of(tasks[0]).startswith(STOPPED):
            self._stopped = name_of(tasks[0])
            raise Error(self._stopped)
        return (tasks, *rest)

    def get(self, name: str, round: int, tags: tuple[str, ...]) -> Any:
        return self._call(self._patience, "get_aggregated_tensor", name, round, False, tags, True)

    def send(self, round: int, task: str, weight: int, data: bytes) -> None:
        parcel = NamedTensor(name=PARCEL, round_number=round, data_bytes=data)
        self._call(self._patience, "send_local_task_results", round, task, weight, [parcel])

    def start_pulse(self) -> None:
        """Only fx's aggregator understands a pulse or a failure, so call this once it is known."""
        if not self._has_pulse:
            self._has_pulse = True
            threading.Thread(target=self._pulse, daemon=True).start()

    def report_failure(self, cause: str) -> None:
        if self._has_pulse:
            seconds = min(LAST_WORDS, self._patience)
            with contextlib.suppress(Error):
                self._call(seconds, "get_aggregated_tensor", FAILURE, 0, False, (cause,), True)

    def close(self) -> None:
        self._closed.set()

    def _call(self, patience: float, method: str, *args: Any) -> Any:
        deadline = None
        while self._stopped is None:
            try:
                return self._attempt(patience, method, args)
            except Exception as problem:
                self._connection = None
                cause, is_refusal = _diagnose(problem)
            if is_refusal:
                raise Error(
                    f"the aggregator refused this site ({cause}): check that both have the same "
                    "plan, and that cols.yaml and the certificate name this site"
                )
            if deadline is None:
                logger.warning("Waiting up to %g seconds for the aggregator: %s", patience, cause)
                deadline = time.monotonic() + patience
            if time.monotonic() >= deadline:
                raise self._gone(patience, cause)
            time.sleep(RETRY_INTERVAL)
        raise Error(self._stopped)

    def _attempt(self, patience: float, method: str, args: tuple[Any, ...]) -> Any:
        """The call has a thread of its own, since nothing can interrupt one that hangs."""
        self._connection = self._connection or _own_connection(self._client)
        function = getattr(self._connection, method)
        outcome: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def call() -> None:
            try:
                outcome.put(function(*self._site, *args))
            except Exception as problem:
                outcome.put(problem)

        self._heard, restarts = time.monotonic(), self.restarts
        threading.Thread(target=call, daemon=True).start()
        while True:
            with contextlib.suppress(queue.Empty):
                result = outcome.get(timeout=RETRY_INTERVAL)
                if isinstance(result, Exception):
                    raise result
                return result
            if self.restarts != restarts:
                raise ConnectionResetError("it has restarted")
            if time.monotonic() - self._heard > patience:
                raise self._gone(patience, "it does not answer")

    @staticmethod
    def _gone(patience: float, cause: str) -> Error:
        return Error(
            f"cannot reach the aggregator for {patience:g} seconds ({cause}): start this site "
            "again once it is up, or raise the collaborator's 'patience'"
        )

    def _pulse(self) -> None:
        connection, known_id, interval = None, None, float(RETRY_INTERVAL)
        while not self._closed.is_set():
            try:
                connection = connection or _own_connection(self._client)
                reply = connection.get_aggregated_tensor(*self._site, PULSE, 0, False, (), True)
            except Exception:  # The next call of the site's own will meet it too.
                connection = None
            else:
                aggregator_id, seconds, *news = reply.tags
                self._heard, interval = time.monotonic(), min(float(seconds), self._patience / 4)
                self.restarts += known_id not in (None, aggregator_id)
                known_id = aggregator_id
                if news:
                    logger.error("Ending after this task, since %s", news[0])
                    self._stopped = news[0]
                    return
            self._closed.wait(interval)
