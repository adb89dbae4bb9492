"""The system's libzstd, called directly: Ubuntu 22.04 has no python3-zstandard."""

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_ulonglong

LIBRARY = ctypes.CDLL("libzstd.so.1")


def declare(name, result, *arguments):
    return ctypes.CFUNCTYPE(result, *arguments)((f"ZSTD_{name}", LIBRARY))


is_error = declare("isError", c_int, c_size_t)
error_name = declare("getErrorName", c_char_p, c_size_t)
compress_bound = declare("compressBound", c_size_t, c_size_t)
content_size = declare("getFrameContentSize", c_ulonglong, c_char_p, c_size_t)
compress_into = declare("compress", c_size_t, c_char_p, c_size_t, c_char_p, c_size_t, c_int)
decompress_into = declare("decompress", c_size_t, c_char_p, c_size_t, c_char_p, c_size_t)


def run(function, capacity, data, *more):
    out = ctypes.create_string_buffer(capacity)
    size = function(out, capacity, bytes(data), len(data), *more)
    assert not is_error(size), error_name(size)
    return out.raw[:size]


def compress(data, level):
    return run(compress_into, compress_bound(len(data)), data, level)


def decompress(frame):
    size = content_size(bytes(frame), len(frame))
    assert size < 1 << 63, "not a frame that states its size"
    return run(decompress_into, size, frame)
