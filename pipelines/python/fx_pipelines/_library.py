"""Finds libfx, and declares what fx.h declares."""

from __future__ import annotations

import ctypes as c
import os
import sys
import warnings
from pathlib import Path
from typing import Any

SONAME = "libfx.so.1"
_BAD_INPUT = (1, 2)  # FX_ERR_USAGE and FX_ERR_DATA.


class Error(Exception):
    """A failure in libfx, with its message. `hint` says what to do next, and may be empty."""

    hint = ""


class InputError(Error, ValueError):
    """A setting, a key, a tensor or a file was refused."""


class _Problem(c.Structure):
    _fields_ = [("message", c.c_char * 2048), ("hint", c.c_char * 512)]


_Warn = c.CFUNCTYPE(None, c.c_void_p, c.c_char_p)


class Options(c.Structure):
    _fields_ = [
        ("threads", c.c_uint),
        ("key_file", c.c_char_p),
        ("warn", _Warn),
        ("user", c.c_void_p),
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


def _open_library() -> c.CDLL:
    package = Path(__file__).resolve().parent
    folders = [package, package.parent / "../../build", Path(sys.prefix, "lib")]
    found = [str(folder / SONAME) for folder in folders if (folder / SONAME).exists()]
    path = os.environ.get("FX_LIBRARY") or (found[0] if found else SONAME)
    try:
        library = c.CDLL(path)
    except OSError as problem:
        raise ImportError(
            f"fx_pipelines cannot load libfx ({problem}). Run 'make install' in fx's source, or "
            f"copy {SONAME} into {package}, or set FX_LIBRARY to its path."
        ) from None
    if not hasattr(library, "fx_pipe_new_sized"):
        raise ImportError(
            f"{path} is older than fx_pipelines. Run 'make install' in fx's source, or set "
            f"FX_LIBRARY to the path of a later {SONAME}."
        )
    return library


lib = _open_library()
lib.fx_version.restype = c.c_char_p
lib.fx_pipe_is_lossy.restype = c.c_bool
lib.fx_checkpoint_count.restype = c.c_size_t
lib.fx_checkpoint_describe.restype = Array


def call(function: Any, *arguments: object) -> None:
    """Calls a function whose last argument is an fx_error, and raises that."""
    problem = _Problem()
    status = function(*arguments, c.byref(problem))
    if status:
        kind = InputError if status in _BAD_INPUT else Error
        error = kind(problem.message.decode(errors="replace"))
        error.hint = problem.hint.decode(errors="replace")
        if error.hint and sys.version_info >= (3, 11):
            error.add_note(f"help: {error.hint}")
        raise error


def _warn(_user: int, message: bytes) -> None:
    warnings.warn(message.decode(errors="replace"), stacklevel=4)


_WARN = _Warn(_warn)


def options(key_file: str | os.PathLike[str] | None = None) -> Options:
    return Options(key_file=None if key_file is None else os.fsencode(key_file), warn=_WARN)
