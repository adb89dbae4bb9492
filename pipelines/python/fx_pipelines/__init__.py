"""fx's compression pipelines, messages, averaging and model reader. libfx does the work.

Name a class in plan.yaml, as `fx_pipelines.ZstdPipeline`. fx-pipelines(7) lists the settings.
"""

from __future__ import annotations

import copy
import ctypes
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from numpy.typing import ArrayLike, NDArray

from ._averaging import MaskedUpload, Optimizer, Report, SiteReport, average, report
from ._convert import array_of, packed_argument, take_array, take_packed
from ._files import History, load_state, save_state
from ._library import OPTIONS_SIZE, Error, InputError, MissingBaseError, call, lib, options, own
from ._messages import Receiver, Sender, Snapshot, _pipe_of, downloads

__all__ = [
    "ChainPipeline",
    "EncryptedPipeline",
    "Error",
    "History",
    "InputError",
    "MaskedUpload",
    "MaskedPipeline",
    "MissingBaseError",
    "Optimizer",
    "QuantizePipeline",
    "Receiver",
    "Report",
    "Sender",
    "SiteReport",
    "Snapshot",
    "ZstdPipeline",
    "average",
    "load",
    "load_state",
    "report",
    "save_state",
]
__version__: str = lib.fx_version().decode()


def _words(stage: str, settings: Mapping[str, object]) -> Iterator[str]:
    """A stage as fx_pipe_from_words takes it. None stands for a setting's default."""
    yield stage
    for name, value in settings.items():
        items = value if isinstance(value, (list, tuple)) else [value]
        yield from (f"{name}={item}" for item in items if item is not None)


class _Pipeline:
    """What OpenFL expects of a compression pipeline. Threads may share one."""

    def __init__(self, words: Iterable[str], exact_init: bool | None) -> None:
        self.__setstate__({"words": list(words), "exact_state": bool(exact_init)})

    def __getstate__(self) -> dict[str, Any]:
        return {"words": self._words, "exact_state": self._exact_init}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._words: list[str] = state["words"]
        self._exact_init: bool = state.get("exact_state", False)
        if any("\0" in word for word in self._words):
            raise InputError("a setting holds a NUL character")
        words = (ctypes.c_char_p * (len(self._words) + 1))(*map(os.fsencode, self._words))
        self._pipe = ctypes.c_void_p()
        call(
            lib.fx_pipe_from_words_sized,
            OPTIONS_SIZE,
            ctypes.byref(self._pipe),
            words,
            ctypes.byref(options()),
        )
        own(self._pipe, lib.fx_pipe_free)

    def forward(self, data: ArrayLike, **_: object) -> tuple[bytes, list[dict[str, Any]]]:
        """Packs a tensor into OpenFL's data_bytes and transformer_metadata."""
        # fx's classes send messages, so under them this packs only the init file.
        pack = lib.fx_pipe_forward_exact if self._exact_init else lib.fx_pipe_forward
        return take_packed(pack, self._pipe, ctypes.byref(array_of(data)))

    def backward(
        self, data: bytes, transformer_metadata: Iterable[Any], **_: object
    ) -> NDArray[Any]:
        """Unpacks what any pipeline packed, which must be encrypted just if this one encrypts."""
        packed = packed_argument(data, transformer_metadata)
        return take_array(lib.fx_pipe_backward, self._pipe, packed)

    def _downloads(self) -> _Pipeline:
        """The same for all but masked uploads, as OpenFL's base classes need it."""
        other = copy.copy(self)
        other._pipe = _pipe_of(downloads(self))
        return other

    def is_lossy(self) -> bool:
        return bool(lib.fx_pipe_is_lossy(self._pipe))


class ZstdPipeline(_Pipeline):
    """Lossless. Settings: level, narrow."""

    def __init__(self, *, exact_init: bool | None = False, **settings: object) -> None:
        super().__init__(_words("zstd", settings), exact_init)


class QuantizePipeline(_Pipeline):
    """Lossy. Settings: bits or max_error, trellis, unbiased, seed, min_size, narrow."""

    def __init__(self, *, exact_init: bool | None = False, **settings: object) -> None:
        super().__init__(_words("quantize", settings), exact_init)


class EncryptedPipeline(_Pipeline):
    """Authenticated encryption. Settings: key_file, recipients, narrow."""

    def __init__(self, *, exact_init: bool | None = False, **settings: object) -> None:
        super().__init__(_words("encrypted", settings), exact_init)


class MaskedPipeline(_Pipeline):
    """Uploads of which a server learns only the sum. Settings: roster, bits, key_file, and more."""

    def __init__(self, *, exact_init: bool | None = False, **settings: object) -> None:
        super().__init__(_words("masked", settings), exact_init)


class ChainPipeline(_Pipeline):
    """Several stages in turn, each a mapping with a `template` and perhaps `settings`."""

    def __init__(
        self, stages: Iterable[Mapping[str, Any]] = (), *, exact_init: bool | None = False
    ) -> None:
        words: list[str] = []
        for stage in stages:
            if not isinstance(stage, Mapping) or "template" not in stage:
                raise InputError(f"a stage needs a 'template', and this has none: {stage!r}")
            # As in a section of the plan, other keys count as settings.
            settings = {key: stage[key] for key in stage if key not in ("template", "settings")}
            words += _words(str(stage["template"]), {**(stage.get("settings") or {}), **settings})
        super().__init__(words, exact_init)


def load(
    path: str | os.PathLike[str],
    key_file: str | os.PathLike[str] | None = None,
    bases: Iterable[str | os.PathLike[str]] = (),
) -> dict[str, NDArray[Any]]:
    """Reads a model of any format and pipeline that fx reads, as a dict in the file's order.

    `bases` are the files that a difference may need.
    """
    if isinstance(bases, (str, os.PathLike)):
        bases = [bases]
    model = ctypes.c_void_p()
    call(
        lib.fx_checkpoint_open_sized,
        OPTIONS_SIZE,
        ctypes.byref(model),
        os.fsencode(path),
        ctypes.byref(options(key_file, bases)),
    )
    try:
        indices = map(ctypes.c_size_t, range(lib.fx_checkpoint_count(model)))
        return {
            lib.fx_checkpoint_describe(model, i).name.decode(): take_array(
                lib.fx_checkpoint_read, model, i
            )
            for i in indices
        }
    finally:
        lib.fx_checkpoint_free(model)
