"""QUANTIZE: Factors."""

import math

import numpy as np

from support.decoder.casts import cast, widened
from support.decoder.dtypes import DTYPE_CODES, dtype_numbered
from support.decoder.quantize import add_to_base, quantize_decode
from support.decoder.reader import Reader

PREDICTED, KEEPS_ZEROS, CHUNK = 8, 128, 131072
BFLOAT16 = dtype_numbered(DTYPE_CODES.index("BF16"))


def floats_of(data):
    return widened(np.frombuffer(data, BFLOAT16)).astype("f4")


def read_factor(reader, lines, rank):
    data = b""
    for first in range(0, lines, CHUNK // rank):
        count, block = min(CHUNK // rank, lines - first) * rank, reader.take(reader.number(3))
        data += block if len(block) == 2 * count else quantize_decode(block, BFLOAT16, count, None)
    return floats_of(data).reshape(lines, rank)


def read_factors(reader, first, total):
    """Returns the number of the first row, U, and V times the weights."""
    chunks, length, rank = reader.number(1), reader.number(2), reader.number(1)
    last = min(first + chunks * CHUNK, total) - 1
    u = read_factor(reader, last // length - first // length + 1, rank)
    v = read_factor(reader, length, rank) * floats_of(reader.take(2 * rank))
    assert reader.done() and u.size + v.size <= min(1 << 20, last + 1 - first)
    return first // length, u, floats_of(cast(v.ravel(), BFLOAT16).tobytes()).reshape(v.shape)


@np.errstate(over="ignore", invalid="ignore")
def predict(stored, chunk):
    """Returns the chunk that follows, and its base."""
    reader, first = Reader(stored[1:]), chunk.index * CHUNK
    keeps_zeros, place = divmod(reader.number(1), KEEPS_ZEROS)
    if place == 0:
        factors = Reader(reader.take(reader.number(3)))
        chunk.tiles[chunk.index] = read_factors(factors, first, math.prod(chunk.shape))
    first_row, u, v = chunk.tiles[chunk.index - place]
    rows = u[first // len(v) - first_row : (first + chunk.count - 1) // len(v) - first_row + 1]

    # float64 holds each product exactly, and has so many bits that its own rounding never shows.
    sums = np.zeros((len(rows), len(v)), "f4")
    for left, right in zip(rows.T.astype("f8"), v.T.astype("f8")):
        sums = (sums + np.outer(left, right)).astype("f4")
    changes = sums.ravel()[first % len(v) :][: chunk.count]
    if keeps_zeros:
        changes[widened(chunk.base) == 0] = 0
    return reader.rest(), cast(add_to_base(changes, chunk.base), chunk.dtype)
