/* The kernel that narrows to a float8. Each version of the kernels includes this as it does
 * trellis.h. */
#ifndef FX_CORE_KERNELS_FLOAT8_H
#define FX_CORE_KERNELS_FLOAT8_H

#include "core/kernels/trellis.h"

VECTOR_FUNCTION ints float8_codes(fx_float8 type, ints bits)
{
    enum { MANTISSA_BITS = 23, BIAS = 127, INFINITE = 0x7f800000, SIGN = 0x80 };
    int32_t dropped = MANTISSA_BITS - type.mantissa_bits;
    int32_t least_normal = (BIAS + 1 - type.bias) << MANTISSA_BITS;
    ints magnitude = bits & INT32_MAX;
    ints size = least(magnitude, every((BIAS + 32) << MANTISSA_BITS)); /* Beyond any float8. */
    ints binade = -least(-(size & INFINITE), every(-least_normal));
    /* Adding a power of two whose last place is the float8's makes the CPU round to that place. */
    ints power = binade + (dropped << MANTISSA_BITS);
    ints code = (ints)((floats)size + (floats)power) - power + ((binade - least_normal) >> dropped);
    code = pick(magnitude > INFINITE, every(type.nan), least(code, every(type.largest + 1)));
    /* The "fnuz" types use the code of minus zero for NaN. */
    return code | ((bits < 0) & (code > (type.nan == SIGN ? 0 : -1)) & SIGN);
}

TRELLIS_TARGET static void f32_to_f8(uint8_t *to, fx_float8 type, const float *from, size_t count)
{
    size_t i = 0;
    for (; i + TRELLIS_WIDTH <= count; i += TRELLIS_WIDTH)
        store_octets(to + i, float8_codes(type, load_ints(from + i)));
    for (; i < count; i++)
        to[i] = (uint8_t)float8_codes(type, every((int32_t)fx_float_bits(from[i])))[0];
}

#endif
