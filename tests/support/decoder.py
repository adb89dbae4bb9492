"""A decoder of fx's stages, written from fx-pbuf(5) alone. It shares no code with fx."""

import base64
import hashlib
import struct
from pathlib import Path

import numpy as np
import xxhash
from nacl import bindings as sodium
from nacl import pwhash

from support import dtype_named, proto, zstd

MARK = [0x66786678, 1]
CHUNK = 131072
DTYPE_CODES = "b1 u1 i1 u2 i2 u4 i4 u8 i8 f2 BF16 f4 f8 c8 c16".split()
DTYPE_CODES += "F8_E5M2 F8_E4M3 F8_E5M2FNUZ F8_E4M3FNUZ F8_E8M0".split()
ZSTD, QUANTIZE, ENCRYPTED = 1, 2, 3


class Reader:
    def __init__(self, data):
        self.data, self.at = data, 0

    def take(self, size):
        self.at += size
        assert self.at <= len(self.data)
        return self.data[self.at - size : self.at]

    def number(self, size):
        return int.from_bytes(self.take(size), "little")

    def rest(self):
        return self.take(len(self.data) - self.at)

    def done(self):
        return self.at == len(self.data)


class Envelope:
    """The parts of a tensor. `serialize` makes right checksums for whatever they were changed to."""

    def __init__(self, tensor):
        self.shape = list(tensor.transformer_metadata[0].int_list)
        assert list(tensor.transformer_metadata[1].int_list) == MARK
        self.count = int(np.prod(self.shape))
        data, chunks = tensor.data_bytes, max(1, -(-self.count // CHUNK))
        table_start = len(data) - 16 - 12 * chunks
        sizes = [size for size, _ in struct.iter_unpack("<IQ", data[table_start:-16])]
        body = Reader(data[:table_start])
        self.head = body.take(table_start - sum(sizes))
        self.chunks = [body.take(size) for size in sizes]
        self.link, self.seal = struct.unpack("<QQ", data[-16:])

        head = Reader(self.head)
        code = DTYPE_CODES[head.number(1)]
        self.dtype = dtype_named(code) if code.isupper() else np.dtype(code)
        self.position, self.total = head.number(4), head.number(4)
        self.label = head.take(16 if self.total else 0)
        self.stages = []
        while not head.done():
            stage, version = head.number(1), head.number(1)
            assert version == 1
            head.take(9 * head.number(1))
            self.stages.append((stage, head.take(head.number(2))))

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


def entropy_decode(reader, count, with_low_bits):
    """Returns the tokens, and their low bits."""
    frequencies = read_frequencies(reader).tolist()
    slots = [(token, f, offset) for token, f in enumerate(frequencies) for offset in range(f)]
    lanes = 2 if count < 4096 else 8 if count < 32768 else 32
    states = [reader.number(4) for _ in range(lanes)]

    def refill(state):
        return state << 16 | reader.number(2) if state < 32768 else state

    tokens, low_bits = [], [0] * count
    for first in range(0, count, lanes):
        row = range(min(lanes, count - first))
        for lane in row:
            token, frequency, offset = slots[states[lane] % 4096]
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


def lossless_decode(stored, dtype=None, count=0):
    reader = Reader(stored)
    form = reader.number(1)
    if form < 2:
        return zstd.decompress(reader.rest()) if form else reader.rest()
    parts = 2 if dtype.kind == "c" else 1
    count, width = count * parts, dtype.itemsize // parts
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


def is_bfloat16(dtype):
    return bool(dtype.metadata) and dtype.metadata["name"] == "BF16"


def dither(key, count):
    x = np.uint32(key) + np.arange(count, dtype="u4") * np.uint32(0x9E3779B9)
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return ((x ^ x >> 16) >> 8).astype("f4") * np.float32(2**-24) - np.float32(0.5)


def quantize_decode(stored, dtype, count):
    reader = Reader(stored)
    form = reader.number(1)
    if form == 0:
        return lossless_decode(reader.rest(), dtype, count)
    step, centre = np.frombuffer(reader.take(4), "<f4"), reader.number(3) - (1 << 23)
    offsets = dither(reader.number(4), count) if form == 2 else np.float32(0)
    tokens, low_bits = entropy_decode(reader, count, True)

    classes = tokens // 2
    magnitudes = np.where(
        classes < 16, classes, (4 + classes % 4) << np.maximum(classes // 4 - 2, 0)
    )
    indices = (magnitudes + low_bits) * np.where(tokens % 2, -1, 1)
    values = ((indices + centre).astype("f4") - offsets) * step
    if is_bfloat16(dtype):
        bits = values.view("u4")
        values = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    values = values.astype(dtype)
    values[tokens == 1] = np.frombuffer(reader.rest(), dtype)
    return values.tobytes()


def derive(secret, purpose):
    return hashlib.blake2b(purpose, key=secret, digest_size=32).digest()


def read_key(path):
    return base64.urlsafe_b64decode(Path(path).read_text().strip().split(":")[2] + "=")


def unwrap(wrapped, secret):
    return sodium.crypto_aead_xchacha20poly1305_ietf_decrypt(
        wrapped[24:], None, wrapped[:24], derive(secret, b"fx wrap")
    )


def find_file_key(stanzas, key, passphrase):
    while True:
        kind, body = stanzas.number(1), stanzas.take(stanzas.number(2))
        if kind == 1 and key and body[:8] == derive(key, b"fx key id")[:8]:
            return unwrap(body[8:], key)
        if kind == 2 and key:
            public = sodium.crypto_scalarmult_base(key)
            if body[:8] == derive(public, b"fx key id")[:8]:
                return sodium.crypto_box_seal_open(body[8:], public, key)
        if kind == 3 and passphrase:
            passes, kibibytes = struct.unpack("<II", body[16:24])
            secret = pwhash.argon2id.kdf(
                32, passphrase.encode(), body[:16], passes, kibibytes << 10
            )
            return unwrap(body[24:], secret)


def chunk_key_of(header, key, passphrase):
    file_key = find_file_key(Reader(header[32:]), key, passphrase)
    assert derive(file_key, b"fx commitment") == header[:32]
    return derive(file_key, b"fx chunks")


def decode_chunk(envelope, index, chunk_key):
    data, count = envelope.chunks[index], min(CHUNK, envelope.count - index * CHUNK)
    for place, (stage, _) in reversed(list(enumerate(envelope.stages))):
        if stage == ENCRYPTED:
            nonce = struct.pack("<IQ", envelope.position, index)
            data = sodium.crypto_aead_chacha20poly1305_ietf_decrypt(
                data, envelope.binding(), nonce, chunk_key
            )
        elif stage == QUANTIZE:
            data = quantize_decode(data, envelope.dtype, count)
        else:
            data = lossless_decode(data, *((envelope.dtype, count) if place == 0 else ()))
    return data


def decode(path, key_file=None, passphrase=None):
    tensors, previous_seal, chunk_keys = proto.read(path).tensors, 0, {}
    model = {}
    for position, tensor in enumerate(tensors):
        envelope = Envelope(tensor)
        assert envelope.serialize() == tensor.data_bytes
        if envelope.total:
            assert (envelope.position, envelope.total) == (position, len(tensors))
            assert envelope.label == label_of(tensor.name, tensor.round_number)
            assert envelope.link == previous_seal
        previous_seal = envelope.seal
        stage, header = envelope.stages[-1]
        if stage == ENCRYPTED and header not in chunk_keys:
            chunk_keys[header] = chunk_key_of(header, key_file and read_key(key_file), passphrase)
        data = b"".join(
            decode_chunk(envelope, i, chunk_keys.get(header)) for i in range(len(envelope.chunks))
        )
        model[tensor.name] = np.frombuffer(data, envelope.dtype).reshape(envelope.shape)
    return model
