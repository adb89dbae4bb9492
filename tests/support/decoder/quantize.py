"""QUANTIZE."""

import numpy as np

from support.decoder.casts import cast, widened
from support.decoder.dtypes import is_bfloat16
from support.decoder.entropy import entropy_decode
from support.decoder.lossless import lossless_decode
from support.decoder.reader import Reader

CENTRE, DITHER, PULLS, ROWS, COLUMNS = 1, 2, 4, 8, 16


def dither(key, count):
    x = np.uint32(key) + np.arange(count, dtype="u4") * np.uint32(0x9E3779B9)
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return ((x ^ x >> 16) >> 8).astype("f4") * np.float32(2**-24) - np.float32(0.5)


def read_classes(reader, count, present):
    return entropy_decode(reader, count, False)[0] if present else np.zeros(count, int)


def read_tokens(reader, count, flags):
    """Of forms 3 and 5."""
    lanes = 1 << (flags >> 5)
    if not flags & (ROWS | COLUMNS):
        return entropy_decode(reader, count, True, lanes)
    length, first, lowest, tables = (reader.number(size) for size in (2, 2, 1, 1))
    rows = read_classes(reader, (first + count + length - 1) // length, flags & ROWS)
    columns = read_classes(reader, length, flags & COLUMNS)
    places = first + np.arange(count)
    table_of = np.clip(rows[places // length] + columns[places % length] - lowest, 0, tables - 1)
    return entropy_decode(reader, count, True, lanes, tables, table_of.tolist())


def indices_of(tokens, low_bits):
    classes = tokens // 2
    magnitudes = np.where(
        classes < 16, classes, (4 + classes % 4) << np.maximum(classes // 4 - 2, 0)
    )
    return (magnitudes + low_bits) * np.where(tokens % 2, -1, 1)


NEXT_STATES = [(0, 2), (7, 5), (1, 3), (6, 4), (2, 0), (5, 7), (3, 1), (4, 6)]


def through_trellis(indices):
    levels, states = 2 * indices, [0] * 8
    for i, index in enumerate(indices[: len(indices) // 8 * 8].tolist()):
        levels[i] -= states[i % 8] % 2 * ((index > 0) - (index < 0))
        states[i % 8] = NEXT_STATES[states[i % 8]][index % 2]
    return levels


def add_to_base(changes, base):
    largest = float.fromhex("0x1.fep127") if is_bfloat16(base.dtype) else np.finfo(base.dtype).max
    old = base if base.itemsize == 8 else widened(base).astype("f4")
    sums = old + changes
    return np.where((changes != 0) & (np.abs(sums) <= largest), sums, old)


@np.errstate(over="ignore", invalid="ignore")
def quantize_decode(stored, dtype, count, base):
    reader = Reader(stored)
    form = reader.number(1)
    if form == 0:
        return lossless_decode(reader.rest(), dtype, count, base)
    if form == 4:
        values = np.zeros(count, "f4")
        return cast(values if base is None else add_to_base(values, base), dtype).tobytes()

    flags = reader.number(1) if form in (3, 5) else {1: CENTRE, 2: CENTRE | DITHER}[form]
    step = np.frombuffer(reader.take(4), "<f4")
    centre = reader.number(3) - (1 << 23) if flags & CENTRE else 0
    offsets = dither(reader.number(4), count) if flags & DITHER else np.float32(0)
    pulls = np.float32(
        [0, *(reader.number(1) / 256 - 0.5 if flags & PULLS else 0 for _ in range(2))]
    )
    tokens, low_bits = (
        read_tokens(reader, count, flags) if form in (3, 5) else entropy_decode(reader, count, True)
    )

    indices = indices_of(tokens, low_bits)
    levels = (through_trellis(indices) if form == 5 else indices) + centre
    pull = pulls[np.minimum(np.abs(levels), 2)] * np.sign(levels).astype("f4")
    values = (levels.astype("f4") - pull - offsets) * step
    values = cast(values if base is None else add_to_base(values, base), dtype)
    escaped, escapes = tokens == 1, reader.rest()
    if form in (3, 5) and escaped.any():
        escapes = lossless_decode(escapes, dtype, int(escaped.sum()))
    values[escaped] = np.frombuffer(escapes, dtype)
    return values.tobytes()
