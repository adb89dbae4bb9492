"""FORMAT VERSION 2."""

import math
import struct
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_64_intdigest as xxh3

from support import proto
from support.decoder.casts import cast
from support.decoder.dtypes import dtype_numbered
from support.decoder.encrypted import decrypt
from support.decoder.fingerprint import checksum, fingerprint, shape_bytes
from support.decoder.reader import Reader
from support.decoder.tensor import (
    CHUNK,
    MAGIC,
    Chunk,
    chunk_counts,
    decode_chunk,
    key_for,
    read_recipe,
    version_of,
)
from support.proto import varint

TIED, AGAINST_BASE, LONG_TABLE = 64, 128, 255
BOUND, STATES_RESULT = 4, 8


@dataclass
class Part:
    """One tensor. `chunks` has those that are stored, by their numbers."""

    name: str
    round: int
    shape: list
    kind: int
    chunks: dict
    twin: int = None

    @classmethod
    def read(cls, tensor, data):
        assert version_of(tensor) == 2
        kind, size = data.number(1), data.last_number(1)
        table = Reader(data.take_last(data.last_number(4) if size == LONG_TABLE else size))
        chunks, index = {}, -1
        twin = table.varint() if kind & TIED else None
        while not table.done():
            index += 1 + table.varint()
            chunks[index] = data.take(table.varint())
            assert table.number(4) == xxh3(chunks[index]) % (1 << 32)
        assert data.done()
        shape = list(tensor.transformer_metadata[0].int_list)
        return cls(tensor.name, tensor.round_number, shape, kind, chunks, twin)

    def table(self):
        table, last = varint(self.twin) if self.kind & TIED else b"", -1
        for index, stored in sorted(self.chunks.items()):
            table += varint(index - last - 1) + varint(len(stored))
            table, last = table + struct.pack("<I", xxh3(stored) % (1 << 32)), index
        return table

    def indexed(self):
        fields = struct.pack("<xiBB", self.round, self.kind, len(self.shape))
        table = struct.pack("<I", len(self.table())) + self.table()
        return self.name.encode() + fields + shape_bytes(self.shape) + table

    def serialize(self):
        table = self.table()
        size = (
            bytes([len(table)])
            if len(table) < LONG_TABLE
            else struct.pack("<IB", len(table), LONG_TABLE)
        )
        chunks = b"".join(stored for _, stored in sorted(self.chunks.items()))
        return bytes([self.kind]) + chunks + table + size


class Compact:
    """The parts of a file. `serialize` makes right checksums for whatever they were changed to."""

    def __init__(self, tensors):
        records = [Reader(tensor.data_bytes) for tensor in tensors]
        first, last = records[0], records[-1]
        assert first.varint() == len(tensors)
        flags = first.number(1)
        self.digests = flags & (BOUND | STATES_RESULT)
        self.base = flags - self.digests
        self.base_round = first.varint() if self.base == 2 else None
        self.recipe = first.take(first.varint())
        self.seal = last.last_number(8)
        self.note = last.take_last(last.last_number(2))
        self.parts = list(map(Part.read, tensors, records))
        assert self.seal == self.right_seal()

    def opening(self):
        base = bytes([self.base + self.digests]) + (
            varint(self.base_round) if self.base == 2 else b""
        )
        return varint(len(self.parts)) + base + varint(len(self.recipe)) + self.recipe

    def index(self):
        return self.opening() + b"".join(part.indexed() for part in self.parts)

    def right_seal(self):
        return xxh3(self.note, xxh3(self.index()))

    def serialize(self, reseal=True):
        records, model = [part.serialize() for part in self.parts], proto.ModelProto()
        seal = self.right_seal() if reseal else self.seal
        records[0] = self.opening() + records[0]
        records[-1] += self.note + struct.pack("<HQ", len(self.note), seal)
        for part, data in zip(self.parts, records):
            metadata = [{"int_list": part.shape}, {"int_list": [MAGIC, 2]}]
            proto.add_tensor(model, part.name, data, metadata, part.round)
        return model


def decode_part(part, position, stages, chunk_key, base):
    dtype, counterpart, data = dtype_numbered(part.kind % AGAINST_BASE), None, b""
    tiles = {}
    if part.kind >= AGAINST_BASE:
        assert list(base[part.name].shape) == part.shape
        counterpart = cast(base[part.name].ravel(), dtype)
    for index, count in enumerate(chunk_counts(math.prod(part.shape))):
        old = None if counterpart is None else counterpart[index * CHUNK :][:count]
        if index in part.chunks:
            chunk = Chunk(position, index, dtype, part.shape, count, b"", old, tiles)
            data += decode_chunk(part.chunks[index], stages, chunk, chunk_key)
        else:
            data += old.tobytes()
    return np.frombuffer(data, dtype).reshape(part.shape)


def decode(tensors, key, passphrase, base):
    file = Compact(tensors)
    stages = read_recipe(Reader(file.recipe))
    chunk_key, note = key_for(stages, key, passphrase), file.note
    if chunk_key:
        note = decrypt(note, len(tensors), 0, file.index(), chunk_key)
    note = Reader(note)
    base_checksum, own_checksum = note.number(8), note.number(8)
    assert base_checksum == (checksum(base) if file.base else 0)
    if file.digests & BOUND:
        assert note.take(24).hex() == fingerprint(base)[16:]
    model = {}
    for position, part in enumerate(file.parts):
        if part.kind & TIED:
            first = file.parts[:position][part.twin]
            assert (part.kind - TIED, part.shape) == (first.kind % TIED, first.shape)
            model[part.name] = model[first.name]
        else:
            model[part.name] = decode_part(part, position, stages, chunk_key, base)
    assert checksum(model) == own_checksum
    if file.digests & STATES_RESULT:
        assert note.take(24).hex() == fingerprint(model)[16:]
    return model
