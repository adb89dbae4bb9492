"""Between Flower's records and a parcel's. This is all that knows how Flower stores an array."""

from __future__ import annotations

import importlib
import io
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._envelope import refusing_damage
from ._library import InputError
from .federation import Parcel

OLDEST_RELEASE = (1, 21)  # Before it, flwr.app has no Message, and flwr.serverapp no Grid.

_release: str = importlib.import_module("flwr").__version__
if tuple(map(int, _release.split(".")[:2])) < OLDEST_RELEASE:
    raise ImportError(
        "fx_pipelines.flower needs Flower {}.{} or later, and this is {}; "
        "run 'pip install --upgrade flwr'".format(*OLDEST_RELEASE, _release)
    )

# Imported by name, so that the types check alike with and without Flower.
flwr: Any = importlib.import_module("flwr.app")
_serde: Any = importlib.import_module("flwr.common.serde")
_proto: Any = importlib.import_module("flwr.proto.recorddict_pb2")
_npy: Any = np.lib.format

KEY = "fx_pipelines"  # Of our record in a message, and the format of our arrays.
_WEIGHTS = "num-examples", "num_examples"  # The second is a NumPyClient's.


def wrap(ticket: str, envelope: list[bytes]) -> Any:
    """An ArrayRecord, which Flower sends in chunks and stores once for all nodes."""
    parts = enumerate([ticket.encode(), *envelope])
    record = flwr.ArrayRecord({str(i): flwr.Array("", (), KEY, data) for i, data in parts})
    return flwr.RecordDict({KEY: record})


def unwrap(content: Any) -> tuple[str, list[bytes]]:
    record = content.array_records.get(KEY)
    if not record or set(record) != set(map(str, range(len(record)))):
        raise InputError(
            "the message is not coded: the ServerApp needs fx_pipelines.flower.Grid, and the "
            "ClientApp needs fx_pipelines.flower.mod as its first mod"
        )
    ticket, *envelope = (record[str(i)].data for i in range(len(record)))
    return ticket.decode(errors="replace"), envelope


def _bfloat16() -> Any:
    """An app that sends such arrays has this package."""
    return importlib.import_module("ml_dtypes").bfloat16


def _tensor(array: Any) -> NDArray[Any] | None:
    """A view of the array's bytes, if libfx can code it."""
    file = io.BytesIO(array.data)
    if array.stype != "numpy.ndarray" or not array.data or _npy.read_magic(file) != (1, 0):
        return None
    shape, by_columns, dtype = _npy.read_array_header_1_0(file)
    if array.dtype == "bfloat16":  # NumPy saved it as two bytes of no type.
        dtype = _bfloat16()
    elif dtype.kind not in "fiub" or dtype.itemsize > 8:
        return None
    values = np.frombuffer(array.data, dtype, math.prod(shape), file.tell())
    return values.reshape(shape, order="F" if by_columns else "C")


def tensors_of(record: Any, *, scalars: bool) -> dict[str, NDArray[Any]]:
    """Averaging changes a counter's dtype, so a scalar is worth taking only to mask it."""
    views = {name: _tensor(array) for name, array in record.items()}
    return {n: view for n, view in views.items() if view is not None and (scalars or view.shape)}


def weight_of(content: Any) -> float | None:
    weights = (each.get(key) for each in content.metric_records.values() for key in _WEIGHTS)
    return next((each for each in weights if isinstance(each, (int, float))), None)


def with_weight(content: Any, weight: float) -> Any:
    """A copy that states another weight."""
    copy = flwr.RecordDict(dict(content))
    for key, metrics in content.metric_records.items():
        copy[key] = flwr.MetricRecord(
            {k: weight if k in _WEIGHTS else v for k, v in metrics.items()}
        )
    return copy


def remainder(content: Any, taken: Mapping[str, Mapping[str, object]]) -> bytes:
    """All of `content` but the arrays that were taken, each of which leaves its place and dtype."""
    rest = flwr.RecordDict(dict(content))
    for key, names in taken.items():
        rest[key] = flwr.ArrayRecord(
            {
                name: flwr.Array(array.dtype, (), KEY, b"") if name in names else array
                for name, array in content[key].items()
            }
        )
    return bytes(_serde.recorddict_to_proto(rest).SerializeToString())


def content_of(parcel: Parcel) -> Any:
    try:
        content = _serde.recorddict_from_proto(_proto.RecordDict.FromString(parcel.data))
    except Exception as error:  # protobuf's errors have no narrower base in common with Flower's.
        raise InputError(f"the message is damaged: {error!r}") from error
    with refusing_damage():
        for key, record in parcel.records.items():
            for name, place in list(content[key].items()):
                if place.stype == KEY:
                    dtype = _bfloat16() if place.dtype == "bfloat16" else None
                    content[key][name] = flwr.Array(np.asarray(record.arrays[name], dtype))
    return content
