"""Where a hub or a site keeps its state: in memory, or in a folder that outlives the process."""

from __future__ import annotations

import contextlib
import hashlib
import json
import logging
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from ._envelope import Seal
from ._library import InputError
from ._messages import Sender

logger = logging.getLogger("fx_pipelines")


def _file_name(text: str) -> str:
    """Names come from the other end, so none is used as a path."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]


class Store:
    """One party's state. On disk it has a private folder of its own, inside `folder`."""

    def __init__(self, folder: str | os.PathLike[str] | None, party: str, seal: Seal) -> None:
        self._folder = None if folder is None else Path(folder).absolute() / _file_name(party)
        self._memory: dict[str, bytes] = {}
        self._senders: dict[str, Sender] = {}
        self.seal = seal
        self.is_on_disk = folder is not None

    def _path(self, name: str) -> Path | None:
        return None if self._folder is None else self._folder / _file_name(name)

    def _make_folder(self) -> None:
        if self._folder is not None:
            self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._folder.mkdir(0o700, exist_ok=True)

    def has(self, name: str) -> bool:
        path = self._path(name)
        return path.exists() if path else name in self._memory or name in self._senders

    def read(self, name: str) -> bytes:
        path = self._path(name)
        return path.read_bytes() if path else self._memory[name]

    def write(self, name: str, message: bytes) -> None:
        path = self._path(name)
        if path is None:
            self._memory[name] = message
            return
        self._make_folder()
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(message)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)

    def remove(self, name: str) -> None:
        self._memory.pop(name, None)
        self._senders.pop(name, None)
        if path := self._path(name):
            path.unlink(missing_ok=True)

    def sender(self, name: str, *, residual: bool) -> Sender:
        """It goes on from what it held before, if anything."""
        if name not in self._senders:
            self._make_folder()
            try:
                sender = Sender(self.seal.pipeline, residual=residual, state=self._path(name))
            except InputError as problem:
                self.lose(name, problem)
                sender = Sender(self.seal.pipeline, residual=residual, state=self._path(name))
            self._senders[name] = sender
        return self._senders[name]

    def read_facts(self, name: str, default: object = None) -> Any:
        try:
            if self.has(name):
                return json.loads(self.seal.read(self.read(name), 0, name)[1])
        except InputError as problem:
            self.lose(name, problem)
        return default

    def write_facts(self, name: str, facts: object) -> None:
        """For the next process, so there is nothing to do in memory."""
        if self.is_on_disk:
            self.write(name, self.seal.write(json.dumps(facts).encode(), 0, name))

    def lose(self, name: str, problem: Exception) -> None:
        """A state only saves traffic, so a run goes on without one that does not open."""
        logger.warning("Going on without the %s in '%s': %s", name, self._folder, problem)
        self.remove(name)

    def change_seal(self, seal: Seal) -> None:
        """Rewrites the senders that are open. The caller writes its facts again."""
        for sender in self._senders.values():
            sender.set_pipeline(seal.pipeline)
        self.seal = seal

    def clear(self) -> None:
        self._memory.clear()
        self._senders.clear()
        if self._folder is not None and self._folder.exists():
            shutil.rmtree(self._folder)
            with contextlib.suppress(OSError):  # Others may still have files there.
                self._folder.parent.rmdir()
