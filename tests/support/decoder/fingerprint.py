"""CHECKSUM AND FINGERPRINT."""

import hashlib
import struct

from xxhash import xxh3_64_intdigest as xxh3

from support.decoder.dtypes import number_of
from support.decoder.tensor import CHUNK


def shape_bytes(shape):
    return struct.pack(f"<{len(shape)}Q", *shape)


def chunks_of(array):
    values = array.ravel()
    return [
        values[first : first + CHUNK].tobytes() for first in range(0, max(array.size, 1), CHUNK)
    ]


def checksum(model):
    total = 0
    for name, array in model.items():
        tensor = xxh3(name.encode()), number_of(array.dtype), xxh3(shape_bytes(array.shape))
        for index, values in enumerate(chunks_of(array)):
            total += xxh3(struct.pack("<5Q", *tensor, index, xxh3(values)))
    return total % (1 << 64)


def blake2b(data, size=32):
    return hashlib.blake2b(data, digest_size=size).digest()


def fingerprint(model):
    listed = b""
    for name in sorted(model, key=str.encode):
        array, digest = model[name], bytes(32)
        for values in chunks_of(array):
            digest = blake2b(digest + blake2b(values))
        listed += name.encode() + bytes([0, number_of(array.dtype), array.ndim])
        listed += shape_bytes(array.shape) + digest
    return f"{checksum(model):016x}{blake2b(listed, 24).hex()}"
