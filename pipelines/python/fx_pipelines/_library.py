"""Finds libfx, and declares what fx.h declares."""

from __future__ import annotations

import ctypes as c
import os
import sys
import warnings
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

SONAME = "libfx.so.3"  # The interface that this file declares.


class Error(Exception):
    """A failure in libfx, with its message. `hint` says what to do next, and may be empty."""

    hint = ""


class InputError(Error, ValueError):
    """A setting, a key, a tensor or a file was refused."""

    report: Any = None  # The Report, if bad sites have stopped an average.


class MissingBaseError(InputError):
    """A difference needs a model that is not at hand. The whole model will do instead."""


_KINDS = {1: InputError, 2: InputError, 5: MissingBaseError}  # By fx_status.


class _Problem(c.Structure):
    _fields_ = [("message", c.c_char * 2048), ("hint", c.c_char * 512)]


_Warn = c.CFUNCTYPE(None, c.c_void_p, c.c_char_p)


class Options(c.Structure):
    _fields_ = [
        ("threads", c.c_uint),
        ("key_file", c.c_char_p),
        ("warn", _Warn),
        ("user", c.c_void_p),
        ("bases", c.POINTER(c.c_char_p)),
    ]


OPTIONS_SIZE = c.c_size_t(c.sizeof(Options))  # The library may know more fields, or fewer.


class Array(c.Structure):
    _fields_ = [
        ("name", c.c_char_p),
        ("dtype", c.c_char_p),
        ("rank", c.c_size_t),
        ("shape", c.POINTER(c.c_uint64)),
        ("data", c.c_void_p),
        ("size", c.c_size_t),
    ]


class Pair(c.Structure):
    _fields_ = [("key", c.c_int32), ("value", c.c_float)]


class Metadata(c.Structure):
    _fields_ = [
        ("ints", c.POINTER(c.c_int32)),
        ("int_count", c.c_size_t),
        ("pairs", c.POINTER(Pair)),
        ("pair_count", c.c_size_t),
        ("bool_count", c.c_size_t),
    ]


class Packed(c.Structure):
    _fields_ = [
        ("metadata", c.POINTER(Metadata)),
        ("metadata_count", c.c_size_t),
        ("data", c.c_void_p),
        ("size", c.c_size_t),
    ]


class Bytes(c.Structure):
    _fields_ = [("data", c.c_void_p), ("size", c.c_size_t)]


class Heading(c.Structure):
    _fields_ = [("round", c.c_int32), ("subject", c.c_char_p)]


class OptimizerOptions(c.Structure):
    _fields_ = [
        ("name", c.c_char_p),
        ("learning_rate", c.c_double),
        ("momentum", c.c_double),
        ("beta1", c.c_double),
        ("beta2", c.c_double),
        ("tau", c.c_double),
        ("pipe", c.c_void_p),
        ("settings", c.POINTER(c.c_char_p)),
    ]


class Site(c.Structure):
    _fields_ = [
        ("name", c.c_char_p),
        ("weight", c.c_double),
        ("snapshot", c.c_void_p),
        ("arrays", c.POINTER(Array)),
        ("count", c.c_size_t),
    ]


class AverageOptions(c.Structure):
    _fields_ = [
        ("method", c.c_char_p),
        ("trim", c.c_double),
        ("base", c.c_void_p),
        ("clip", c.c_double),
        ("optimizer", c.c_void_p),
        ("dtype", c.c_char_p),
        ("heading", Heading),
        ("strict", c.c_bool),
        ("options", c.POINTER(Options)),
        ("settings", c.POINTER(c.c_char_p)),
        ("roles", c.POINTER(c.c_char_p)),
        ("unweighted", c.c_bool),
        ("like", c.c_void_p),
    ]


class SiteSummary(c.Structure):
    _fields_ = [
        ("name", c.c_char_p),
        ("weight", c.c_double),
        ("norm", c.c_double),
        ("cosine", c.c_double),
        ("tensor", c.c_char_p),
        ("warning", c.c_char_p),
        ("too_large", c.c_bool),
        ("opposed", c.c_bool),
        ("unchanged", c.c_bool),
        ("copy", c.c_bool),
        ("copy_of", c.c_size_t),
        ("clipped", c.c_bool),
        ("marks", c.POINTER(c.c_char_p)),
        ("times_usual", c.c_double),
        ("not_finite", c.c_bool),
        ("large", c.c_bool),
        ("contrary", c.c_bool),
        ("skipped", c.c_bool),
        ("refused", c.c_bool),
    ]


class Figure(c.Structure):
    _fields_ = [("name", c.c_char_p), ("value", c.c_double)]


FIGURE_NAME_SIZE = 201
DIRECTIONS = {None: 0, False: 1, True: 2}  # fx_direction, by whether lower is better.


class Ranking(c.Structure):
    _fields_ = [("metric", c.c_char_p), ("direction", c.c_int)]


class RunEntry(c.Structure):
    _fields_ = [
        ("round", c.c_int32),
        ("metrics", c.POINTER(Figure)),
        ("metric_count", c.c_size_t),
        ("plan", c.c_char_p),
        ("label", c.c_char_p),
    ]


def _open_library() -> c.CDLL:
    package = Path(__file__).resolve().parent
    folders = [package, package.parent / "../../build", Path(sys.prefix, "lib")]
    found = [str(folder / SONAME) for folder in folders if (folder / SONAME).exists()]
    path = os.environ.get("FX_LIBRARY") or (found[0] if found else SONAME)
    try:
        library = c.CDLL(path)
    except OSError as problem:
        raise ImportError(
            f"fx_pipelines cannot load libfx ({problem}). Install fx's wheel, which has it, or "
            f"set FX_LIBRARY to the path of {SONAME}."
        ) from None
    library.fx_version.restype = c.c_char_p
    version = library.fx_version().decode()
    if f"libfx.so.{version.partition('.')[0]}" != SONAME:
        raise ImportError(
            f"{path} is libfx {version}, and fx_pipelines needs {SONAME}. Unset FX_LIBRARY, or "
            "set it to the path of that file."
        )
    return library


lib = _open_library()
lib.fx_pipe_is_lossy.restype = c.c_bool
lib.fx_pipe_authenticates.restype = c.c_bool
lib.fx_pipe_roster_size.restype = c.c_size_t
lib.fx_run_folder.restype = c.c_char_p
lib.fx_ranking_prefers.restype = c.c_bool
lib.fx_checkpoint_count.restype = c.c_size_t
lib.fx_checkpoint_describe.restype = Array
lib.fx_snapshot_count.restype = c.c_size_t
lib.fx_snapshot_array.restype = Array
lib.fx_snapshot_heading.restype = Heading
lib.fx_snapshot_map.restype = c.c_char_p
lib.fx_snapshot_checksum.restype = c.c_uint64
lib.fx_sender_overrun.restype = c.c_size_t
lib.fx_sender_base.restype = c.c_void_p
lib.fx_receiver_base.restype = c.c_void_p
lib.fx_round_report_site.restype = c.POINTER(SiteSummary)
lib.fx_round_report_lora.restype = c.c_size_t
lib.fx_round_report_text.restype = c.c_char_p


def call(function: Any, *arguments: object) -> None:
    """Calls a function whose last argument is an fx_error, and raises that."""
    problem = _Problem()
    status = function(*arguments, c.byref(problem))
    if status:
        error = _KINDS.get(status, Error)(problem.message.decode(errors="replace"))
        error.hint = problem.hint.decode(errors="replace")
        if error.hint and sys.version_info >= (3, 11):
            error.add_note(f"help: {error.hint}")
        raise error


def free_with(owner: object, free: Any, handle: object) -> None:
    """Not at exit, when another thread may still be using it."""
    weakref.finalize(owner, free, handle).atexit = False


def own(handle: c.c_void_p, free: Any) -> None:
    """Frees what a handle points to once nothing refers to the handle."""
    free_with(handle, free, c.c_void_p(handle.value))


def text_argument(text: object, what: str) -> bytes:
    if not isinstance(text, str) or "\0" in text:
        raise InputError(f"{what} must be text without a NUL character, and is {text!r}")
    return text.encode(errors="surrogateescape")


def _warn(_user: int, message: bytes) -> None:
    warnings.warn(message.decode(errors="replace"), stacklevel=4)


_WARN = _Warn(_warn)


def options(
    key_file: str | os.PathLike[str] | None = None, bases: Iterable[str | os.PathLike[str]] = ()
) -> Options:
    paths = [os.fsencode(path) for path in bases]
    return Options(
        key_file=None if key_file is None else os.fsencode(key_file),
        warn=_WARN,
        bases=(c.c_char_p * (len(paths) + 1))(*paths),
    )
