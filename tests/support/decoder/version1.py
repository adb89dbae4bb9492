"""FORMAT VERSION 1."""

import hashlib
import struct

import numpy as np
import xxhash

from support.decoder.dtypes import dtype_numbered
from support.decoder.reader import Reader
from support.decoder.tensor import (
    Chunk,
    chunk_counts,
    decode_chunk,
    key_for,
    read_recipe,
    version_of,
)


class Envelope:
    """The parts of a tensor. `serialize` makes right checksums for whatever they were changed to."""

    def __init__(self, tensor):
        self.shape = list(tensor.transformer_metadata[0].int_list)
        assert version_of(tensor) == 1
        self.count = int(np.prod(self.shape))
        data, chunks = tensor.data_bytes, len(chunk_counts(self.count))
        table_start = len(data) - 16 - 12 * chunks
        sizes = [size for size, _ in struct.iter_unpack("<IQ", data[table_start:-16])]
        body = Reader(data[:table_start])
        self.head = body.take(table_start - sum(sizes))
        self.chunks = [body.take(size) for size in sizes]
        self.link, self.seal = struct.unpack("<QQ", data[-16:])

        head = Reader(self.head)
        self.dtype = dtype_numbered(head.number(1))
        self.position, self.total = head.number(4), head.number(4)
        self.label = head.take(16 if self.total else 0)
        self.stages = read_recipe(head)

    def binding(self):
        return self.head + struct.pack(f"<{len(self.shape)}QBB", *self.shape, len(self.shape), 1)

    def serialize(self):
        tail = b"".join(
            struct.pack("<IQ", len(c), xxhash.xxh3_64_intdigest(c)) for c in self.chunks
        )
        tail += struct.pack("<Q", self.link)
        self.seal = xxhash.xxh3_64_intdigest(tail, xxhash.xxh3_64_intdigest(self.binding()))
        return self.head + b"".join(self.chunks) + tail + struct.pack("<Q", self.seal)


def label_of(name, round_number):
    return hashlib.blake2b(struct.pack("<i", round_number) + name.encode(), digest_size=16).digest()


def decode(tensors, key, passphrase):
    model, previous_seal, chunk_keys = {}, 0, {}
    for position, tensor in enumerate(tensors):
        e = Envelope(tensor)
        assert e.serialize() == tensor.data_bytes
        if e.total:
            assert (e.position, e.total) == (position, len(tensors))
            assert e.label == label_of(tensor.name, tensor.round_number)
            assert e.link == previous_seal
        previous_seal = e.seal
        if e.stages[-1] not in chunk_keys:
            chunk_keys[e.stages[-1]] = key_for(e.stages, key, passphrase)
        data = b""
        for index, count in enumerate(chunk_counts(e.count)):
            chunk = Chunk(e.position, index, e.dtype, e.shape, count, e.binding(), None)
            data += decode_chunk(e.chunks[index], e.stages, chunk, chunk_keys[e.stages[-1]])
        model[tensor.name] = np.frombuffer(data, e.dtype).reshape(e.shape)
    return model
