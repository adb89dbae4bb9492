"""Between NumPy's and OpenFL's objects and libfx's."""

from __future__ import annotations

import ctypes as c
import operator
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._library import Array, Bytes, InputError, Metadata, Packed, Pair, call, free_with, lib


def lend(structure: Any, memory: object) -> Any:
    """Keeps `memory` alive for as long as the structure that points into it."""
    structure.memory = memory
    return structure


def is_torch_tensor(data: object) -> bool:
    """Another thread may be halfway through importing torch."""
    return isinstance(data, getattr(sys.modules.get("torch"), "Tensor", ()))


def _array_of_tensor(tensor: Any, name: bytes | None) -> Any:
    """Each step returns the same memory if there is nothing for it to do."""
    dense = tensor.detach().cpu().to_dense().resolve_conj().resolve_neg().contiguous()
    shape = (c.c_uint64 * dense.ndim)(*dense.shape)
    dtype = str(dense.dtype).removeprefix("torch.").encode()
    size = dense.numel() * dense.element_size()
    return lend(Array(name, dtype, dense.ndim, shape, dense.data_ptr(), size), dense)


def array_of(data: ArrayLike, name: bytes | None = None) -> Any:
    if is_torch_tensor(data):
        return _array_of_tensor(data, name)
    given = np.asarray(data)
    native = given.dtype if given.dtype.isnative else given.dtype.newbyteorder("=")
    values = np.require(given, native, ["C", "ALIGNED"])
    shape = (c.c_uint64 * given.ndim)(*given.shape)
    dtype = values.dtype.name.encode()
    return lend(Array(name, dtype, given.ndim, shape, values.ctypes.data, values.nbytes), values)


def _place_of(data: Any) -> object:
    """Equal for two arrays that show the same memory in the same way, on whatever device."""
    if isinstance(data, np.ndarray):
        return data.ctypes.data, data.dtype, data.shape, data.strides
    if is_torch_tensor(data) and str(data.layout) == "torch.strided" and data.data_ptr():
        signs = data.is_conj(), data.is_neg()
        return data.device, data.data_ptr(), str(data.dtype), data.shape, data.stride(), signs
    return object()


def arrays_of(named: Iterable[tuple[bytes, ArrayLike]]) -> list[Any]:
    """Tied weights are converted once, so that libfx too finds them at one address."""
    firsts: dict[object, Any] = {}
    arrays = []
    for name, data in named:
        place = _place_of(data)
        if place not in firsts:  # Holding `data` keeps its address from being used again.
            firsts[place] = array_of(data), data
        arrays.append(renamed(firsts[place][0], name))
    return arrays


def renamed(array: Any, name: bytes) -> Any:
    return lend(Array(name, array.dtype, array.rank, array.shape, array.data, array.size), array)


def bytes_argument(data: bytes) -> Any:
    stored = np.frombuffer(data, np.uint8)
    return lend(Bytes(stored.ctypes.data, stored.size), stored)


def _copy(data: int | None, size: int) -> bytes:
    """Not ctypes.string_at, which takes the size for an int, and so fails from 2 GiB."""
    return bytes((c.c_char * size).from_address(data)) if data else b""


def take_bytes(function: Any, *arguments: object) -> bytes:
    """Calls a function that makes an fx_bytes, and copies that."""
    result = c.POINTER(Bytes)()
    call(function, *arguments, c.byref(result))
    try:
        return _copy(result.contents.data, result.contents.size)
    finally:
        lib.fx_bytes_free(result)


def take_array(function: Any, *arguments: object, raw: bool = False) -> NDArray[Any]:
    """Calls a function that makes an fx_array, and wraps that without a copy.

    NumPy lacks bfloat16 and the float8s. They become float32 or, if `raw`, unsigned integers.
    """
    result = c.POINTER(Array)()
    call(function, *arguments, c.byref(result))
    array = result.contents
    memory = (c.c_char * array.size).from_address(array.data)
    free_with(memory, lib.fx_array_free, result)
    dtype = array.dtype.decode()
    if dtype == "bfloat16" or dtype.startswith("float8"):
        if raw:
            dtype = "uint16" if dtype == "bfloat16" else "uint8"
        elif dtype not in np.sctypeDict:  # It is there once ml_dtypes is imported.
            return take_array(lib.fx_array_cast, result, b"float32")
    return np.frombuffer(memory, dtype).reshape(array.shape[: array.rank])


def _int32(number: Any) -> int:
    if not -(2**31) <= operator.index(number) < 2**31:
        raise InputError(f"the metadata holds {number}, which is not an int32")
    return int(number)


def _metadata(entry: Any) -> Metadata:
    def field(name: str) -> Any:
        value = entry.get(name) if isinstance(entry, Mapping) else getattr(entry, name)
        return () if value is None else value

    ints = [_int32(number) for number in field("int_list")]
    pairs = [Pair(_int32(key), value) for key, value in sorted(dict(field("int_to_float")).items())]
    return Metadata(
        (c.c_int32 * len(ints))(*ints),
        len(ints),
        (Pair * len(pairs))(*pairs),
        len(pairs),
        len(field("bool_list")),
    )


def packed_argument(data: bytes, metadata: Iterable[Any]) -> Any:
    entries = [_metadata(entry) for entry in metadata]
    stored = np.frombuffer(data, np.uint8)
    table = (Metadata * len(entries))(*entries)
    return c.byref(lend(Packed(table, len(entries), stored.ctypes.data, stored.size), stored))


def take_packed(function: Any, *arguments: object) -> tuple[bytes, list[dict[str, Any]]]:
    """Calls a function that makes an fx_packed, and copies that."""
    result = c.POINTER(Packed)()
    call(function, *arguments, c.byref(result))
    try:
        packed = result.contents
        return _copy(packed.data, packed.size), [
            {
                "int_list": entry.ints[: entry.int_count],
                "int_to_float": {pair.key: pair.value for pair in entry.pairs[: entry.pair_count]},
                "bool_list": [],
            }
            for entry in packed.metadata[: packed.metadata_count]
        ]
    finally:
        lib.fx_packed_free(result)
