"""THE TENSOR: what both format versions share."""

from collections import namedtuple

from support.decoder.encrypted import chunk_key_of, decrypt
from support.decoder.lossless import lossless_decode
from support.decoder.low_rank import PREDICTED, predict
from support.decoder.quantize import quantize_decode

MAGIC = 0x66786678
CHUNK = 131072
ZSTD, QUANTIZE, ENCRYPTED = 1, 2, 3
NEWEST_VERSION = {ZSTD: 2, QUANTIZE: 3, ENCRYPTED: 1}

Stage = namedtuple("Stage", "id version header")
# `base` holds the counterpart's values, or is None. `tiles` gathers the tensor's factors.
Chunk = namedtuple(
    "Chunk", "position index dtype shape count associated base tiles", defaults=[None]
)


def version_of(tensor):
    magic, version = tensor.transformer_metadata[1].int_list
    assert magic == MAGIC
    return version


def chunk_counts(count):
    return [min(CHUNK, count - first) for first in range(0, max(count, 1), CHUNK)]


def read_recipe(reader):
    stages = []
    while not reader.done():
        stage, version = reader.number(1), reader.number(1)
        reader.take(9 * reader.number(1))
        stages.append(Stage(stage, version, reader.take(reader.number(2))))
    return stages


def key_for(stages, key, passphrase):
    return chunk_key_of(stages[-1].header, key, passphrase) if stages[-1].id == ENCRYPTED else None


def decode_chunk(data, stages, chunk, chunk_key):
    for place, stage in reversed(list(enumerate(stages))):
        assert 1 <= stage.version <= NEWEST_VERSION[stage.id]
        if stage.id == ENCRYPTED:
            data = decrypt(data, chunk.position, chunk.index, chunk.associated, chunk_key)
        elif stage.id == QUANTIZE:
            base = chunk.base
            if data[0] == PREDICTED:
                assert stage.version >= 3
                data, base = predict(data, chunk)
            data = quantize_decode(data, chunk.dtype, chunk.count, base)
        elif place == 0:
            data = lossless_decode(data, chunk.dtype, chunk.count, chunk.base)
        else:
            data = lossless_decode(data)
    return data
