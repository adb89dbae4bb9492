"""Dtypes by their numbers."""

import numpy as np

from support import dtype_named

DTYPE_CODES = "b1 u1 i1 u2 i2 u4 i4 u8 i8 f2 BF16 f4 f8 c8 c16".split()
DTYPE_CODES += "F8_E5M2 F8_E4M3 F8_E5M2FNUZ F8_E4M3FNUZ F8_E8M0".split()


def dtype_numbered(number):
    code = DTYPE_CODES[number]
    return dtype_named(code) if code.isupper() else np.dtype(code)


def number_of(dtype):
    name = dtype.metadata["name"] if dtype.metadata else None
    return DTYPE_CODES.index(name if name in DTYPE_CODES else dtype.str[1:])


def is_float(dtype):
    """Real or complex."""
    return number_of(dtype) >= DTYPE_CODES.index("f2")


def is_bfloat16(dtype):
    return bool(dtype.metadata) and dtype.metadata["name"] == "BF16"
