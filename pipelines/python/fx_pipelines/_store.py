"""The folder in which a hub or a site outlives its process."""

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

logger = logging.getLogger("fx_pipelines")


def _file_name(text: str) -> str:
    """Names come from the other end, so none is used as a path."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]


class Store:
    """One party's files, in a private folder of its own inside `folder`. With None it keeps none."""

    def __init__(self, folder: str | os.PathLike[str] | None, party: str, seal: Seal) -> None:
        self._folder = None if folder is None else Path(folder).absolute() / _file_name(party)
        self.seal = seal

    def path(self, name: str) -> Path | None:
        if self._folder is None:
            return None
        self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._folder.mkdir(0o700, exist_ok=True)
        return self._folder / _file_name(name)

    def read(self, name: str) -> bytes | None:
        path = None if self._folder is None else self._folder / _file_name(name)
        return path.read_bytes() if path and path.exists() else None

    def write(self, name: str, data: bytes) -> None:
        if path := self.path(name):
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(file.name, path)

    def remove(self, name: str) -> None:
        if path := self.path(name):
            path.unlink(missing_ok=True)

    def read_facts(self, name: str, default: object = None) -> Any:
        sealed = self.read(name)
        try:
            return default if sealed is None else json.loads(self.seal.read(sealed, 0, name)[1])
        except InputError as problem:
            self.lose(name, problem)
            return default

    def write_facts(self, name: str, facts: object) -> None:
        if self._folder is not None:
            self.write(name, self.seal.write(json.dumps(facts).encode(), 0, name))

    def lose(self, name: str, problem: Exception) -> None:
        """A state only saves traffic, so a run goes on without one that does not open."""
        logger.warning("Going on without the %s in '%s': %s", name, self._folder, problem)
        self.remove(name)

    def clear(self) -> None:
        if self._folder is not None and self._folder.exists():
            shutil.rmtree(self._folder)
            with contextlib.suppress(OSError):  # Others may still have files there.
                self._folder.parent.rmdir()
