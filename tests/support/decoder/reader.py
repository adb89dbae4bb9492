"""Numbers and bytes, from either end."""

import numpy as np


class Reader:
    def __init__(self, data):
        self.data, self.at = data, 0

    def take(self, size):
        self.at += size
        assert self.at <= len(self.data)
        return self.data[self.at - size : self.at]

    def number(self, size):
        return int.from_bytes(self.take(size), "little")

    def varint(self):
        byte = self.number(1)
        return byte if byte < 128 else byte - 128 + (self.varint() << 7)

    def take_last(self, size):
        end = len(self.data) - size
        assert end >= self.at
        self.data, taken = self.data[:end], self.data[end:]
        return taken

    def last_number(self, size):
        return int.from_bytes(self.take_last(size), "little")

    def bits(self, widths):
        """A string of bits that ends the data, as numbers of these widths."""
        bits = np.unpackbits(np.frombuffer(self.rest(), "u1"), bitorder="little")
        widths, numbers = np.asarray(widths), np.zeros(len(widths), "u8")
        assert -(-widths.sum() // 8) * 8 == len(bits)
        starts = np.cumsum(widths) - widths
        for bit in range(widths.max()):
            numbers[widths > bit] |= bits[starts[widths > bit] + bit].astype("u8") << np.uint64(bit)
        return numbers

    def rest(self):
        return self.take(len(self.data) - self.at)

    def done(self):
        return self.at == len(self.data)
