"""What takes the place of a Flower message's content: coded models, and one exact message.

The exact message holds every other record, so metrics and settings are encrypted with the models.
"""

from __future__ import annotations

import ctypes as c
import importlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._library import InputError, call, lib
from ._messages import Arrays, Receiver, Sender, _table

# Imported by name, so that the types check alike with and without Flower.
flwr: Any = importlib.import_module("flwr.app")
_serde: Any = importlib.import_module("flwr.common.serde")
_proto: Any = importlib.import_module("flwr.proto.recorddict_pb2")

KEY = "fx_pipelines"  # Of our record, in a message and in a node's state.
_EXACT = "exact"


def record_of(parts: Mapping[str, bytes]) -> Any:
    """Bytes as an ArrayRecord, which Flower sends in chunks and stores once for all nodes."""
    return flwr.ArrayRecord({name: flwr.Array("", (), KEY, data) for name, data in parts.items()})


def parts_of(records: Any) -> dict[str, bytes]:
    return {name: array.data for name, array in records.array_records.get(KEY, {}).items()}


def tensors_of(record: Any) -> dict[str, NDArray[Any]]:
    """The arrays that libfx can code. A scalar is left out: averaging changes a counter's dtype."""
    stored = {name: a for name, a in record.items() if a.stype == "numpy.ndarray" and a.data}
    arrays = {name: array.numpy() for name, array in stored.items()}
    return {
        n: a for n, a in arrays.items() if a.ndim and a.dtype.kind in "fiub" and a.itemsize <= 8
    }


def is_update(new: Arrays, old: Arrays) -> bool:
    """Whether `new` is worth sending as a difference from `old`, which has all its names."""
    answer, (base, _) = c.c_bool(), _table({name: old[name] for name in new})
    arrays, count = _table(new)
    call(lib.fx_is_update, c.byref(answer), arrays, base, count)
    return answer.value


@dataclass
class Parcel:
    """`records` lack the arrays that are in `coded`. Both go by the app's keys."""

    records: Any
    number: int  # A reply repeats that of its request.
    coded: dict[str, bytes] = field(default_factory=dict)
    channels: dict[str, str] = field(default_factory=dict)
    names: dict[str, list[str]] = field(default_factory=dict)  # A client may rely on their order.
    dtypes: dict[str, dict[str, str]] = field(default_factory=dict)  # Where coding widened them.
    lacks_base: bool = False

    def take(self, key: str, arrays: Arrays, channel: str, coded: bytes) -> None:
        """Puts `coded` in the place of those arrays, and leaves the app's record as it is."""
        record = self.records[key]
        self.coded[key], self.channels[key], self.names[key] = coded, channel, list(record)
        self.records[key] = flwr.ArrayRecord({n: a for n, a in record.items() if n not in arrays})

    def put_back(self, key: str, arrays: Arrays) -> None:
        rest, dtypes = self.records[key], self.dtypes.get(key, {})
        record = flwr.ArrayRecord()
        for name in self.names[key]:
            if name in rest:
                record[name] = rest[name]
            else:
                record[name] = flwr.Array(np.asarray(arrays[name], dtypes.get(name)))
        self.records[key] = record

    def seal(self, pipeline: Sender, subject: str) -> Any:
        index = [list(self.coded), self.channels, self.names, self.dtypes, self.lacks_base]
        fields = {
            "index": json.dumps(index, separators=(",", ":")).encode(),
            "records": _serde.recorddict_to_proto(self.records).SerializeToString(),
        }
        arrays = {name: np.frombuffer(data, np.uint8) for name, data in fields.items()}
        parts = {str(i): data for i, data in enumerate(self.coded.values())}
        parts[_EXACT] = pipeline.exact(arrays, self.number, subject)
        return flwr.RecordDict({KEY: record_of(parts)})

    @classmethod
    def open(cls, content: Any, pipeline: Sender, subject: str, number: int | None) -> Parcel:
        parts = parts_of(content)
        if _EXACT not in parts:
            raise InputError(
                "the message is not coded: the ServerApp needs fx_pipelines.flower.Grid, and the "
                "ClientApp needs fx_pipelines.flower.mod as its first mod"
            )
        exact = Receiver(pipeline).decode(parts[_EXACT], number, subject)
        try:
            keys, channels, names, dtypes, lacks_base = json.loads(exact["index"].tobytes())
            coded = {key: parts[str(i)] for i, key in enumerate(keys)}
            stored = _proto.RecordDict.FromString(exact["records"].tobytes())
        except Exception as error:  # protobuf's errors have no narrower base in common with JSON's.
            raise InputError(f"the message is damaged: {error!r}") from error
        records = _serde.recorddict_from_proto(stored)
        return cls(records, exact.round, coded, channels, names, dtypes, lacks_base)
