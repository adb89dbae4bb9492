"""A decoder of fx's stages, written from fx-pbuf(5) alone. It shares no code with fx.

Each module follows a section of that page.
"""

from support import proto
from support.decoder import version1, version2
from support.decoder.dtypes import DTYPE_CODES
from support.decoder.encrypted import derive, read_key
from support.decoder.fingerprint import checksum, fingerprint
from support.decoder.tensor import version_of
from support.decoder.version1 import Envelope, label_of
from support.decoder.version2 import Compact

__all__ = [
    "DTYPE_CODES",
    "Compact",
    "Envelope",
    "checksum",
    "decode",
    "derive",
    "fingerprint",
    "label_of",
]


def decode(path, key_file=None, passphrase=None, base=None):
    """`base` is a dict of arrays, as the result is."""
    tensors, key = proto.read(path).tensors, key_file and read_key(key_file)
    if version_of(tensors[0]) == 1:
        return version1.decode(tensors, key, passphrase)
    return version2.decode(tensors, key, passphrase, base)
