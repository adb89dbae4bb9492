"""ENCRYPTED and KEY FILES."""

import base64
import hashlib
import struct
from pathlib import Path

from nacl import bindings as sodium
from nacl import pwhash

from support.decoder.reader import Reader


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


def decrypt(data, position, index, associated, chunk_key):
    nonce = struct.pack("<IQ", position, index)
    return sodium.crypto_aead_chacha20poly1305_ietf_decrypt(data, associated, nonce, chunk_key)
