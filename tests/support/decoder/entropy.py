"""ENTROPY CODING."""

import numpy as np


def read_frequencies(reader):
    def bits():
        while True:
            byte = reader.number(1)
            yield from (byte >> i & 1 for i in range(8))

    used, stream, weights = reader.number(1) + 1, bits(), [0, 0]
    for _ in range(used):
        length = 0
        while not next(stream):
            length += 1
        code = (1 << length) + sum(next(stream) << i for i in range(length))
        weights.append(weights[-2] + (-(code // 2) if code % 2 else code // 2))
    weights = np.array(weights[2:])
    shared = (4096 - np.count_nonzero(weights)) * np.cumsum(weights**2) // np.sum(weights**2)
    return (weights > 0) + np.diff(shared, prepend=0)


def read_slots(reader):
    frequencies = read_frequencies(reader).tolist()
    return [(token, f, offset) for token, f in enumerate(frequencies) for offset in range(f)]


def entropy_decode(reader, count, with_low_bits, lanes=None, table_count=1, table_of=None):
    """Returns the tokens, and their low bits.

    `table_of(i, tokens, low_bits)` gives the table of token i, from those of earlier rows.
    """
    tables = [read_slots(reader) for _ in range(table_count)]
    lanes = lanes or (2 if count < 4096 else 8 if count < 32768 else 32)
    states = [reader.number(4) for _ in range(lanes)]

    def refill(state):
        return state << 16 | reader.number(2) if state < 32768 else state

    tokens, low_bits = [], [0] * count
    for first in range(0, count, lanes):
        row = range(min(lanes, count - first))
        for lane in row:
            table = table_of(first + lane, tokens, low_bits) if table_of else 0
            token, frequency, offset = tables[table][states[lane] % 4096]
            states[lane] = refill(frequency * (states[lane] >> 12) + offset)
            tokens.append(token)
        for shift in (0, 10) if with_low_bits else ():
            for lane in row:
                token = tokens[first + lane]
                width = min(max((token // 8 - 2 if token >= 32 else 0) - shift, 0), 10)
                low_bits[first + lane] |= states[lane] % (1 << width) << shift
                states[lane] = refill(states[lane] >> width)
    assert states == [32768] * lanes
    return np.array(tokens), np.array(low_bits)


def indices_of(tokens, low_bits):
    classes = tokens // 2
    magnitudes = np.where(
        classes < 16, classes, (4 + classes % 4) << np.maximum(classes // 4 - 2, 0)
    )
    return (magnitudes + low_bits) * np.where(tokens % 2, -1, 1)
