"""QUANTIZE."""

import numpy as np

from support.decoder.casts import cast, widened
from support.decoder.dtypes import is_bfloat16
from support.decoder.entropy import entropy_decode, indices_of
from support.decoder.lossless import lossless_decode
from support.decoder.reader import Reader

CENTRE, DITHER, PULLS, ROWS, COLUMNS = 1, 2, 4, 8, 16
TRELLISES = {5: 8, 6: 128}  # By form.
NEXT_STATES = [(0, 2), (7, 5), (1, 3), (6, 4), (2, 0), (5, 7), (3, 1), (4, 6)]


def dither(key, count):
    x = np.uint32(key) + np.arange(count, dtype="u4") * np.uint32(0x9E3779B9)
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return ((x ^ x >> 16) >> 8).astype("f4") * np.float32(2**-24) - np.float32(0.5)


def read_classes(reader, count, present):
    return entropy_decode(reader, count, False)[0] if present else np.zeros(count, int)


def read_contexts(reader, count, flags):
    """Returns how many there are, and that of each value."""
    if not flags & (ROWS | COLUMNS):
        return 1, [0] * count
    length, first, lowest, size = (reader.number(size) for size in (2, 2, 1, 1))
    rows = read_classes(reader, (first + count + length - 1) // length, flags & ROWS)
    columns = read_classes(reader, length, flags & COLUMNS)
    places = first + np.arange(count)
    sums = rows[places // length] + columns[places % length]
    return size, np.clip(sums - lowest, 0, size - 1).tolist()


def read_lifts(reader, count):
    """Of form 7. Returns the factor of each value."""
    flags, length, first = (reader.number(size) for size in (1, 3, 3))
    rows = read_classes(reader, (first + count + length - 1) // length, flags & ROWS)
    columns = read_classes(reader, length, flags & COLUMNS)
    places = first + np.arange(count)
    lifts = np.maximum(rows[places // length], columns[places % length]).astype(int)
    return np.where(lifts == 127, 0, 2.0**-lifts).astype("f4")


def read_tokens(reader, count, form, flags):
    """Of forms 3, 5 and 6."""
    lanes = 1 << (flags >> 5)
    size, contexts = read_contexts(reader, count, flags)
    if form != 6:
        return entropy_decode(reader, count, True, lanes, size, lambda i, *_: contexts[i])
    trellises, states = TRELLISES[form], []

    def table_of(i, tokens, low_bits):
        before = i - trellises
        if before < 0 or i >= count - count % trellises:
            states.append(0)
        else:
            magnitude = low_bits[before] if tokens[before] >= 32 else tokens[before] // 2
            states.append(NEXT_STATES[states[before]][magnitude % 2])
        return 2 * contexts[i] + states[i] % 2

    return entropy_decode(reader, count, True, lanes, 2 * size, table_of)


def through_trellis(indices, trellises):
    levels, states = 2 * indices, [0] * trellises
    for i, index in enumerate(indices[: len(indices) - len(indices) % trellises].tolist()):
        levels[i] -= states[i % trellises] % 2 * ((index > 0) - (index < 0))
        states[i % trellises] = NEXT_STATES[states[i % trellises]][index % 2]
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
    factors = np.float32(1)
    if form == 7:
        factors, form = read_lifts(reader, count), reader.number(1)
    if form == 4:
        values = np.zeros(count, "f4")
        return cast(values if base is None else add_to_base(values, base), dtype).tobytes()

    flags = reader.number(1) if form >= 3 else {1: CENTRE, 2: CENTRE | DITHER}[form]
    step = np.frombuffer(reader.take(4), "<f4")
    centre = reader.number(3) - (1 << 23) if flags & CENTRE else 0
    offsets = dither(reader.number(4), count) if flags & DITHER else np.float32(0)
    pulls = np.float32(
        [0, *(reader.number(1) / 256 - 0.5 if flags & PULLS else 0 for _ in range(2))]
    )
    tokens, low_bits = (
        read_tokens(reader, count, form, flags)
        if form >= 3
        else entropy_decode(reader, count, True)
    )

    indices = indices_of(tokens, low_bits)
    levels = (through_trellis(indices, TRELLISES[form]) if form in TRELLISES else indices) + centre
    pull = pulls[np.minimum(np.abs(levels), 2)] * np.sign(levels).astype("f4")
    values = (levels.astype("f4") - pull - offsets) * step * factors
    values = cast(values if base is None else add_to_base(values, base), dtype)
    escaped, escapes = tokens == 1, reader.rest()
    if form >= 3 and escaped.any():
        escapes = lossless_decode(escapes, dtype, int(escaped.sum()))
    values[escaped] = np.frombuffer(escapes, dtype)
    return values.tobytes()
