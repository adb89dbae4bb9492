"""For deployed federations: processes on loopback, and a relay that counts bytes."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

HOST = "127.0.0.1"


def background(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def wait_for(port, seconds=90):
    for _ in range(seconds * 5):
        with contextlib.suppress(OSError), socket.create_connection((HOST, port)):
            return
        time.sleep(0.2)
    raise TimeoutError(f"nothing listens on port {port}")


class Relay:
    """Passes connections on to `target`, and notes when how many bytes went which way."""

    def __init__(self, target):
        self._target, self._listener = target, socket.create_server((HOST, 0))
        self.port, self.passed = self._listener.getsockname()[1], []
        background(self._accept)

    def _accept(self):
        while True:
            site, _ = self._listener.accept()
            try:
                server = socket.create_connection((HOST, self._target))
            except OSError:
                site.close()
                continue
            background(self._copy, site, server, "up")
            background(self._copy, server, site, "down")

    def _copy(self, source, sink, way):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 20):
                self.passed.append((time.time(), way, len(data)))
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def between(self, start, end, way):
        return sum(size for at, w, size in self.passed if w == way and start < at <= end)


class Processes:
    """Starts programs, and ends them and their descendants by id.

    `peaks` has the MiB of the largest process whose command line holds each word of `kinds`.
    """

    def __init__(self, folder, environment, kinds):
        self._folder, self._environment, self._kinds = folder, environment, kinds
        self._started, self._families, self.peaks = {}, {}, {}
        self._ended = threading.Event()
        background(self._watch)

    def start(self, name, command, **environment):
        with open(self._folder / f"{name}.log", "a") as log:
            process = subprocess.Popen(
                [str(word) for word in command],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**self._environment, **environment},
                start_new_session=True,
            )
        self._started[name], self._families[name] = process, {process.pid: _birth(process.pid)}
        return process

    def _alive(self, name):
        family = self._families[name]
        queue = [pid for pid, birth in list(family.items()) if birth and _birth(pid) == birth]
        for pid in queue:
            for children in _listed(Path(f"/proc/{pid}/task").glob("*/children")):
                for child in map(int, _read(children).split()):
                    if child not in queue:
                        family[child] = _birth(child)
                        queue.append(child)
        return queue

    def _watch(self):
        while not self._ended.wait(0.5):
            for pid in [pid for name in list(self._families) for pid in self._alive(name)]:
                command, status = _read(f"/proc/{pid}/cmdline"), _read(f"/proc/{pid}/status")
                kind = next((kind for kind in self._kinds if kind in command), None)
                if kind and "VmHWM:" in status:
                    peak = int(status.split("VmHWM:")[1].split()[0]) >> 10
                    self.peaks[kind] = max(self.peaks.get(kind, 0), peak)

    def kill(self, name):
        for pid in self._alive(name):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._started[name].wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._ended.set()
        for name in self._started:
            self.kill(name)


def _listed(paths):
    try:
        return list(paths)
    except OSError:  # The process has just ended.
        return []


def _read(path):
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def _birth(pid):
    """The start time, which tells a process from a later one with its id."""
    return _read(f"/proc/{pid}/stat").rpartition(")")[2].split()[19:20]


def events(path):
    return [json.loads(line) for line in _read(path).splitlines(True) if line.endswith("\n")]
