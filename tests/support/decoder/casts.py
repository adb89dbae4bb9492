"""Casts between real floats, as the counterpart in a base needs them."""

import numpy as np

from support import dtype_named
from support.decoder.dtypes import DTYPE_CODES, is_bfloat16, number_of

FRACTION_BITS = {"f2": 10, "BF16": 7, "f4": 23, "f8": 52}
# The bits of the fraction, the bias, and the code of the largest finite value.
FLOAT8S = {
    "F8_E5M2": (2, 15, 0x7B),
    "F8_E4M3": (3, 7, 0x7E),
    "F8_E5M2FNUZ": (2, 16, 0x7F),
    "F8_E4M3FNUZ": (3, 8, 0x7F),
}


def code_of(dtype):
    return DTYPE_CODES[number_of(dtype)]


def float8_magnitudes(code):
    """Those that are finite, and the one that would come next."""
    fraction_bits, bias, largest = FLOAT8S[code]
    exponents, fractions = np.divmod(np.arange(largest + 2), 1 << fraction_bits)
    whole = fractions + ((exponents > 0) << fraction_bits)
    return np.ldexp(whole, np.maximum(exponents, 1) - bias - fraction_bits)


def from_float8(values, code):
    if code == "F8_E8M0":
        return np.where(values == 255, np.nan, np.ldexp(1.0, values.astype(int) - 127))
    finite = float8_magnitudes(code)[:-1]
    table = np.r_[finite, np.inf if code == "F8_E5M2" else np.nan, [np.nan] * 3][:128]
    is_nan = (values == 128) & code.endswith("FNUZ")
    return np.copysign(np.where(is_nan, np.nan, table[values % 128]), 127.5 - values)


def to_float8(values, code):
    magnitudes, size = float8_magnitudes(code), np.abs(values)
    halfway = (magnitudes[:-1] + magnitudes[1:]) / 2
    down, up = (np.searchsorted(halfway, size, side) for side in ("left", "right"))
    nearest, signs = np.where(down % 2, up, down), 128 * np.signbit(values)
    too_large = nearest > FLOAT8S[code][2]
    if code.endswith("FNUZ"):
        return np.where(too_large, 128, nearest + signs * (nearest > 0))
    return signs + np.where(np.isnan(values), 127, nearest)


def widened(values):
    """As a float that NumPy has."""
    if values.itemsize == 1:
        return from_float8(values, code_of(values.dtype))
    return (values.astype("u4") << 16).view("f4") if is_bfloat16(values.dtype) else values


def to_bfloat16(values):
    spacing = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - 8, -133))
    return (np.rint(values / spacing) * spacing).astype("f4").view("u4") >> 16


def cast_nan(bits, source, target):
    old, new = FRACTION_BITS.get(code_of(source), 0), FRACTION_BITS[code_of(target)]
    top = 1 << (8 * target.itemsize - 1)
    sign = top * (bits >> (8 * source.itemsize - 1) and code_of(source) != "F8_E8M0")
    is_quieted = (code_of(source), code_of(target)) != ("BF16", "f4")
    return sign | top - (1 << new) | is_quieted << (new - 1) | bits % (1 << old) << new >> old


@np.errstate(over="ignore", invalid="ignore")
def cast(values, dtype):
    if number_of(values.dtype) == number_of(dtype):
        return values
    exact = widened(values).astype("f8")
    if dtype.itemsize == 1:
        return to_float8(exact, code_of(dtype)).astype(dtype)
    result = (to_bfloat16(exact) if is_bfloat16(dtype) else exact).astype(dtype)
    nans = np.isnan(exact)
    result.view(f"u{dtype.itemsize}")[nans] = [
        cast_nan(bits, values.dtype, dtype)
        for bits in values.view(f"u{values.itemsize}")[nans].tolist()
    ]
    return result


def bfloat16(values):
    return cast(values, dtype_named("BF16"))
