"""ZSTD."""

import numpy as np

from support import zstd
from support.decoder.dtypes import is_bfloat16, is_float
from support.decoder.entropy import entropy_decode, indices_of
from support.decoder.reader import Reader


def read_plane(reader, count):
    head = reader.number(3)
    stored = reader.take(head >> 2)
    if head % 4 == 2:
        return entropy_decode(Reader(stored), count, False)[0].astype("u1")
    return np.frombuffer(zstd.decompress(stored) if head % 4 else stored, "u1")


def read_planes(reader, count, width, rotated):
    values = np.stack([read_plane(reader, count) for _ in range(width)], axis=1)
    if rotated:
        top = values.view("<u2")[:, -1]
        top[:] = top >> 1 | top << 15
    return values.view(f"<u{width}").ravel()


def read_changes(reader, form, count, unsigned):
    if form == 6:
        return np.frombuffer(lossless_decode(reader.rest(), unsigned, count), unsigned)
    if form == 4:
        tokens, before = entropy_decode(reader, count, False)[0], []
    else:
        lowest, size = reader.number(1), reader.number(1)
        before = [size] * count
        ahead = Reader(reader.data[reader.at :][: -(-size * count // 8)])
        tokens = lowest + ahead.bits(before).astype(int)
    widths = np.maximum(tokens // 2 - 1, 0)
    low_bits = reader.bits([*before, *widths])[len(before) :]
    tops = np.where(tokens < 4, tokens, 2 + tokens % 2).astype("u8")
    return ((tops << widths.astype("u8")) + low_bits).astype(unsigned)


def apply_changes(reader, form, base, width):
    unsigned, shift = np.dtype(f"<u{width}"), reader.number(1)
    number, old = unsigned.type, base.view(unsigned)
    top = 1 << (8 * width - 1)
    inverted = number(top - (1 << shift) if is_float(base.dtype) else 0)

    def order(bits):
        return np.where(bits >= number(top), bits ^ inverted, bits)

    changes = read_changes(reader, form, len(old), unsigned)
    steps = np.where(changes & number(1), ~(changes >> number(1)), changes >> number(1))
    return order(order(old) + (steps << number(shift))).tobytes()


def apply_steps(reader, base):
    """Of form 7."""
    shift, top, tables, lane_bits, escaped = (reader.number(size) for size in (1, 1, 1, 1, 3))
    escapes = reader.take(reader.number(3)) if escaped else b""
    unsigned = np.dtype(f"<u{base.itemsize}")
    old = base.view(unsigned).astype("i8")
    mantissa_bits = 7 if is_bfloat16(base.dtype) else np.finfo(base.dtype).nmant
    exponents = old % (1 << (8 * base.itemsize - 1)) >> mantissa_bits
    table = np.clip(top - exponents, 0, tables - 1).tolist()
    tokens, low_bits = entropy_decode(
        reader, len(old), True, 1 << lane_bits, tables, lambda i, *_: table[i]
    )
    assert not reader.rest()
    values = (old + (indices_of(tokens, low_bits) << shift)).astype(unsigned)
    if escaped:
        values[tokens == 1] = np.frombuffer(lossless_decode(escapes, base.dtype, escaped), unsigned)
    return values.tobytes()


def lossless_decode(stored, dtype=None, count=0, base=None):
    reader = Reader(stored)
    form = reader.number(1)
    if form < 2:
        return zstd.decompress(reader.rest()) if form else reader.rest()
    parts = 2 if dtype.kind == "c" else 1
    count, width = count * parts, dtype.itemsize // parts
    if form == 7:
        return apply_steps(reader, base)
    if form in (4, 5, 6):
        return apply_changes(reader, form, base, width)
    rotated = is_bfloat16(dtype) or (dtype.kind in "fc" and width == 4)
    if form == 2:
        return read_planes(reader, count, width, rotated).tobytes()
    present, minus_zero = (
        np.unpackbits(read_plane(reader, -(-count // 8)), count=count, bitorder="little") == 1
        for _ in range(2)
    )
    values = np.zeros(count, f"<u{width}")
    values[minus_zero] = 1 << (8 * width - 1)
    values[present] = read_planes(reader, int(present.sum()), width, rotated)
    return values.tobytes()
