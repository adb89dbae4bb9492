"""A site of a masked sum, written from MASKED UPLOADS in fx-pbuf(5). It shares no code with fx.

It takes float32 weights and int64 counters. It has no ledger, so it is for tests only.
"""

import base64
import hashlib
import json
import math
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nacl import bindings as sodium

from support import decoder, proto
from support.decoder.reader import Reader
from support.decoder.tensor import CHUNK
from support.decoder.version2 import Compact, Part

WIDE, CODED = 1, 2
METADATA = proto.varint(2047 << 3 | 2)


def digest(*parts, key=b""):
    return hashlib.blake2b(b"".join(parts), digest_size=32, key=key).digest()


def key_in(line):
    return base64.urlsafe_b64decode(line.strip().split(":")[2] + "=")


def stored_map(path):
    data = Reader(Path(path).read_bytes())
    while not data.done():
        tag, field = proto.varint(data.varint()), data.take(data.varint())
        if tag == METADATA:
            return base64.b64decode(json.loads(field[:-8]).get("fx.map", ""))
    return b""


@dataclass
class Piece:
    name: str
    shape: tuple
    first: int
    count: int
    kind: int
    width: int = 64
    levels: tuple = ()
    rank: int = 0
    is_twin: bool = False

    def grid(self):
        """Its rows and columns, and the zeros before its first value."""
        size = math.prod(self.shape)
        splits = [math.prod(self.shape[axis:]) for axis in range(len(self.shape), -1, -1)]
        columns = max(splits, key=lambda columns: min(columns, size // columns))
        lead = self.first % columns
        if columns < 8 or self.count < 8 * columns:
            columns, lead = 1 << math.ceil(math.log2(2 * math.sqrt(self.count))), 0
        return -(-(lead + self.count) // columns), columns, lead

    def sides(self):
        a, b = sorted(self.grid()[:2])
        return a, b, 2 if b >= 8 * a else 1


def pieces_of(base):
    for name, values in base.items():
        chunks = -(-values.size // CHUNK)
        count = -(-chunks // 4)
        edges = [min(i * chunks // count * CHUNK, values.size) for i in range(count + 1)]
        for first, end in zip(edges, edges[1:]):
            wide = values.dtype.kind == "i" or end - first < 16
            yield Piece(name, values.shape, first, end - first, WIDE if wide else CODED)


def share_bits(pieces, sites, bits):
    k = math.ceil(math.log2(sites))
    left = bits * sum(piece.count for piece in pieces if not piece.is_twin)
    left -= 8 * (512 + 16 * sites)
    large = [piece for piece in pieces if any(piece.levels) and piece.count >= 2048]
    for piece in pieces:
        if piece in large:
            left -= 8 * 41
            continue
        if piece.kind == CODED:
            piece.width = max(k + 5, int(bits)) if any(piece.levels) else 0
        left -= -(-piece.count * piece.width // 8) * 8 + 64 * (3 if piece.kind == CODED else 1)
    values = sum(piece.count for piece in large)
    rate = max(left / values, bits / 2, k + 3 if bits > k + 3 else 0)
    spare = (rate - int(rate)) * values if rate >= k + 3 else 0
    for piece in large:
        if rate >= k + 3:
            more = spare >= piece.count
            piece.width, spare = min(32, int(rate) + more), spare - more * piece.count
        else:
            a, b, m = piece.sides()
            spare, cost = spare + rate * piece.count, (k + 3) * (b + m * a)
            piece.width, piece.rank = k + 3, max(1, min(int(spare / cost), a, 256))
            spare -= piece.rank * cost


def read_basis(stored, rows, rank):
    table = np.frombuffer(stored.take(rows * (1 + (rank + 1) // 2)), "u1").reshape(rows, -1)
    nibbles = np.stack([table[:, 1:] & 15, table[:, 1:] >> 4], axis=2).reshape(rows, -1)
    return (nibbles[:, :rank] - 7.5) * table[:, :1] / 1912.5


def signs(rows, columns, map_digest):
    h = np.arange(rows * columns, dtype="u4") * np.uint32(0x9E3779B9)
    h += np.frombuffer(map_digest, "<u4")[0]
    h = (h ^ h >> 16) * np.uint32(0x85EBCA6B)
    h = (h ^ h >> 13) * np.uint32(0xC2B2AE35)
    return np.where(h >> 31, -1.0, 1.0).reshape(rows, columns)


def check(words):
    total = 0
    for word in words:
        total = (total + int(word)) * 0x9E3779B97F4A7C15 % 2**64
    return total


def mean_square(values):
    high, low = divmod(math.ceil(np.mean(values**2) * 2**64), 2**57)
    return [low, high]


def pack_words(words, width):
    bits = words[:, None] >> np.arange(width, dtype="u8") & np.uint64(1)
    return np.packbits(bits.astype("u1"), bitorder="little").tobytes()


def stream(key, run, count, width):
    size = -(-count * width // 8)
    data = sodium.crypto_aead_chacha20poly1305_encrypt(
        bytes(size), b"", struct.pack("<Q", run), key
    )
    bits = np.unpackbits(np.frombuffer(data, "u1"), bitorder="little")[: count * width]
    return (bits.reshape(count, width).astype("u8") << np.arange(width, dtype="u8")).sum(axis=1)


def write_upload(path, tensors, number):
    file = Compact.__new__(Compact)
    file.base, file.digests, file.recipe, file.parts = 0, 0, bytes([1, 1, 0, 0, 0]), []
    model = {name: np.frombuffer(data, "u1") for name, data in tensors.items()}
    file.note = struct.pack("<QQ", 0, decoder.checksum(model))
    for name, data in tensors.items():
        chunks = [b"\0" + data[at : at + CHUNK] for at in range(0, len(data), CHUNK)]
        file.parts.append(Part(name, number, [len(data)], 1, dict(enumerate(chunks))))
    return proto.write(path, file.serialize())


class Site:
    def __init__(self, key_file, roster, bits):
        self.secret = key_in(Path(key_file).read_text())
        self.roster = sorted(map(key_in, Path(roster).read_text().splitlines()))
        self.place = self.roster.index(sodium.crypto_scalarmult_base(self.secret))
        self.bits, self.residual, self.pieces = bits, {}, []

    def top(self, width):
        return 2**57 if width == 64 else (2 ** (width - 1) - 1) // len(self.roster)

    def steps(self, values, step, width):
        if not step:
            return np.zeros(values.shape, "i8")
        return np.clip(np.rint(values / step), -self.top(width), self.top(width)).astype("i8")

    def code(self, piece, owed, stored, map_digest):
        """Returns the piece's words, its tally without the check, and what was not sent."""
        if piece.kind == WIDE:
            return self.steps(owed, 2**-24, 64), [], 0
        if piece.is_twin:
            return np.zeros(0, "i8"), [0, 0], 0
        if piece.levels and not any(piece.levels):
            return np.zeros(0, "i8"), mean_square(owed), owed
        s = 1.3 / math.sqrt(self.top(piece.width) + 0.5)
        if not piece.rank:
            step = s * piece.levels[0] if piece.levels else 2**-19
            words = self.steps(owed, step, piece.width)
            return words, mean_square(owed), owed - step * words

        (rows, columns, lead), (a, b, m) = piece.grid(), piece.sides()
        padded = np.zeros(rows * columns)
        padded[lead:][: piece.count] = owed
        matrix = padded.reshape(rows, columns).T if rows > columns else padded.reshape(a, b)
        basis = read_basis(stored, a, piece.rank)
        seen, step = basis.T @ matrix, s * math.sqrt(a / piece.rank) * piece.levels[0]
        first = self.steps(seen, step, piece.width)
        matrix -= basis @ (step * first)
        padded[:lead] = padded[lead + piece.count :] = 0
        sketch = matrix @ signs(b, min(m * piece.rank, a, 256), map_digest)
        second = self.steps(sketch, s * math.sqrt(b) * piece.levels[1], piece.width)
        words = np.concatenate([first.ravel(), second.ravel()])
        return words, mean_square(seen) + mean_square(sketch), padded[lead:][: piece.count]

    def read_map(self, base, base_file):
        """Lays out the pieces. Returns the map's digest, and a reader of its bases."""
        sites, self.pieces = len(self.roster), list(pieces_of(base))
        listed = [p.name.encode() + struct.pack("<xQQ", p.count, p.kind) for p in self.pieces]
        terms = struct.pack("<Q32sQd", 1, digest(*self.roster), sites, self.bits)
        setting, stored = digest(terms, *listed), Reader(stored_map(base_file))
        coded = [piece for piece in self.pieces if piece.kind == CODED]
        if not stored.data.startswith(setting):
            for piece in coded:
                piece.width = 38 + math.ceil(math.log2(sites))
            return setting, None
        stored.take(64)
        for piece in coded:
            both = stored.number(4)
            piece.is_twin = both >= 2**31
            levels = struct.pack("<II", both % 2**16 << 16, both >> 16 << 16)
            piece.levels = (0, 0) if piece.is_twin else struct.unpack("<2f", levels)
        share_bits(self.pieces, sites, self.bits)
        return digest(stored.data), stored

    def mask(self, runs, context):
        pairs = []
        for place, other in enumerate(self.roster):
            if place != self.place:
                both = sorted([other, self.roster[self.place]])
                secret = sodium.crypto_scalarmult(self.secret, other)
                pairs.append((digest(b"fx mask 1", context, *both, key=secret), self.place < place))
        for number, (signed, width) in enumerate(runs):
            words = np.array([int(word) % 2**64 for word in signed], "u8")
            for key, adds in pairs:
                mask = stream(key, number, len(words), width)
                words = words + mask if adds else words - mask
            yield pack_words(words, width)

    def upload(self, model, base_file, number, weight, to):
        base = decoder.decode(base_file)
        map_digest, stored = self.read_map(base, base_file)
        weight_word = round(weight * 2**24)
        runs = [([weight_word, check([weight_word])], 64)]
        for piece in self.pieces:
            update = model[piece.name].astype("f8") - base[piece.name]
            place = piece.name, piece.first
            owed = weight * update.ravel()[piece.first :][: piece.count] + self.residual.get(
                place, 0
            )
            words, tally, self.residual[place] = self.code(piece, owed, stored, map_digest)
            runs += [(words[at : at + CHUNK], piece.width) for at in range(0, len(words), CHUNK)]
            runs.append(([*tally, check([*words, *tally])], 64))

        fingerprint = decoder.fingerprint(base)
        shared = b"fxmask" + struct.pack("<BBid", 1, len(self.roster), number, self.bits)
        shared += digest(*self.roster) + struct.pack("<Q", int(fingerprint[:16], 16))
        shared += bytes.fromhex(fingerprint[16:]) + map_digest + digest(digest(), digest())
        shared += b"".join(decoder.derive(key, b"fx key id")[:8] for key in self.roster)
        header, words = shared + bytes([self.place]), b"".join(self.mask(runs, digest(shared)))
        return write_upload(to, {"fx.masked.header": header, "fx.masked.words": words}, number)
