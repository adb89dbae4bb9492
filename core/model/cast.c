/* Casts. Each goes through float32 or float64, a block at a time, and is rounded only once. */
#include "core/model/cast.h"

#include <float.h>
#include <math.h>
#include <pthread.h>

#include "core/base/error.h"
#include "core/kernels/kernels.h"

_Static_assert(LDBL_MANT_DIG >= 64, "a long double must hold any 64-bit integer");

static const fx_float8 float8s[FX_DTYPE_COUNT] = {
    [FX_F8_E5M2] = {2, 15, 0x7b, 0x7f},
    [FX_F8_E4M3] = {3, 7, 0x7e, 0x7f},
    [FX_F8_E5M2FNUZ] = {2, 16, 0x7f, 0x80},
    [FX_F8_E4M3FNUZ] = {3, 8, 0x7f, 0x80},
};

enum { F8_SIGN = 0x80, E8M0_BIAS = 127, E8M0_NAN = 0xff };

static float float8_values[FX_DTYPE_COUNT][256];

static float decode_float8(const fx_float8 *type, int code)
{
    int magnitude = code & ~F8_SIGN, one = 1 << type->mantissa_bits, exponent = magnitude / one;
    float value = ldexpf((float)(exponent ? one + magnitude % one : magnitude),
                         FX_MAX(exponent, 1) - type->bias - type->mantissa_bits);
    if (magnitude > type->largest || code == type->nan)
        value = magnitude == type->largest + 1 && magnitude != type->nan ? INFINITY : NAN;
    return code & F8_SIGN ? -value : value;
}

static void list_float8_values(void)
{
    for (int code = 0; code < 256; code++) {
        for (size_t dtype = 0; dtype < FX_DTYPE_COUNT; dtype++)
            if (float8s[dtype].bias)
                float8_values[dtype][code] = decode_float8(&float8s[dtype], code);
        float8_values[FX_F8_E8M0][code] = code == E8M0_NAN ? NAN : ldexpf(1, code - E8M0_BIAS);
    }
}

static void from_float8(float *to, const uint8_t *from, fx_dtype from_type, size_t count)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, list_float8_values);
    for (size_t i = 0; i < count; i++)
        to[i] = float8_values[from_type][from[i]];
}

/* The exponent-only float8. A tie goes up, and zero becomes the least value. */
static uint8_t encode_power_of_two(float value)
{
    if (!(value >= 0 && value < 0x1.8p127F))
        return E8M0_NAN;
    return value < 0x1.8p-127F ? 0 : (uint8_t)((fx_float_bits(value) + 0x400000) >> 23);
}

/* An inexact result gets an odd last bit, so that rounding it again is as good as rounding once. */
static void round_to_odd(float *to, const double *from, size_t count)
{
    fx_kernel()->f64_to_f32(to, from, count);
    for (size_t i = 0; i < count; i++) {
        double wanted = fabs(from[i]), got = fabsf(to[i]);
        to[i] = fx_float_from_bits((fx_float_bits(to[i]) - (got > wanted)) |
                                   (uint32_t)islessgreater(got, wanted));
    }
}

static void to_float32(float *to, const void *from, fx_dtype from_type, size_t count)
{
    if (from_type == FX_F64)
        fx_kernel()->f64_to_f32(to, from, count);
    else if (fx_dtype_size(from_type) == 1)
        from_float8(to, from, from_type, count);
    else
        (from_type == FX_F16 ? fx_kernel()->f16_to_f32 : fx_kernel()->bf16_to_f32)(to, from, count);
}

static void from_float32(void *to, fx_dtype to_type, const float *from, size_t count)
{
    if (to_type == FX_F64)
        fx_kernel()->f32_to_f64(to, from, count);
    else if (to_type == FX_F8_E8M0)
        for (size_t i = 0; i < count; i++)
            ((uint8_t *)to)[i] = encode_power_of_two(from[i]);
    else if (fx_dtype_size(to_type) == 1)
        fx_kernel()->f32_to_f8(to, float8s[to_type], from, count);
    else
        (to_type == FX_F16 ? fx_kernel()->f32_to_f16 : fx_kernel()->f32_to_bf16)(to, from, count);
}

/* From here on, `count` is at most FX_BLOCK. */
static void cast_floats(void *to, fx_dtype to_type, const void *from, fx_dtype from_type,
                        size_t count)
{
    float block[FX_BLOCK];
    if (to_type == from_type) {
        memcpy(to, from, count * fx_dtype_size(to_type));
    } else if (to_type == FX_F32) {
        to_float32(to, from, from_type, count);
    } else if (from_type == FX_F32) {
        from_float32(to, to_type, from, count);
    } else {
        if (from_type == FX_F64)
            round_to_odd(block, from, count);
        else
            to_float32(block, from, from_type, count);
        from_float32(to, to_type, block, count);
    }
}

static bool is_signed(fx_dtype dtype)
{
    return fx_dtypes[dtype].kind == FX_KIND_SIGNED;
}

/* A signed one is extended. */
static inline uint64_t integer_at(const uint8_t *from, fx_dtype dtype, size_t index)
{
    size_t size = fx_dtype_size(dtype), spare = 64 - 8 * size;
    uint64_t bits = fx_load_value(from + index * size, size);
    if (is_signed(dtype))
        return (uint64_t)((int64_t)(bits << spare) >> spare);
    return dtype == FX_BOOL ? bits != 0 : bits;
}

static uint64_t largest_integer(fx_dtype dtype)
{
    return dtype == FX_BOOL ? 1 : UINT64_MAX >> (64 - 8 * fx_dtype_size(dtype) + is_signed(dtype));
}

static bool cast_integers(void *to, fx_dtype to_type, const void *from, fx_dtype from_type,
                          size_t count)
{
    uint64_t largest = largest_integer(to_type);
    size_t size = fx_dtype_size(to_type);
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = integer_at(from, from_type, i);
        uint64_t negative = is_signed(from_type) ? -(bits >> 63) : 0;
        if ((bits ^ negative) > largest || (negative && !is_signed(to_type)))
            return false;
        fx_store_value((uint8_t *)to + i * size, bits, size);
    }
    return true;
}

static void integers_to_floats(void *to, fx_dtype to_type, const void *from, fx_dtype from_type,
                               size_t count)
{
    const uint64_t exact = (uint64_t)1 << DBL_MANT_DIG, low = UINT64_MAX >> DBL_MANT_DIG;
    double block[FX_BLOCK], *wide = to_type == FX_F64 ? to : block;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = integer_at(from, from_type, i);
        /* One that a double cannot hold is rounded to odd. */
        if (wide == block && (is_signed(from_type) ? bits + exact > 2 * exact : bits > exact))
            bits = (bits | ((bits & low) + low)) & ~low;
        wide[i] = is_signed(from_type) ? (double)(int64_t)bits : (double)bits;
    }
    if (wide == block)
        cast_floats(to, to_type, block, FX_F64, count);
}

static bool floats_to_integers(void *to, fx_dtype to_type, const void *from, fx_dtype from_type,
                               size_t count)
{
    double block[FX_BLOCK], end = (double)largest_integer(to_type) + 1;
    double least = is_signed(to_type) ? -end : 0;
    size_t size = fx_dtype_size(to_type);
    cast_floats(block, FX_F64, from, from_type, count);
    for (size_t i = 0; i < count; i++) {
        double whole = rint(block[i]);
        if (!(whole >= least && whole < end))
            return false;
        uint64_t bits = is_signed(to_type) ? (uint64_t)(int64_t)whole : (uint64_t)whole;
        fx_store_value((uint8_t *)to + i * size, bits, size);
    }
    return true;
}

long double fx_value_at(const void *values, fx_dtype dtype, size_t index)
{
    if (is_signed(dtype))
        return (long double)(int64_t)integer_at(values, dtype, index);
    if (!fx_dtype_is_float(dtype))
        return (long double)integer_at(values, dtype, index);
    union {
        double f64;
        float f32;
        uint16_t f16;
    } stored; /* `values` need not be aligned. */
    double value;
    memcpy(&stored, (const uint8_t *)values + index * fx_dtype_size(dtype), fx_dtype_size(dtype));
    cast_floats(&value, FX_F64, &stored, dtype, 1);
    return value;
}

bool fx_cast_exists(fx_dtype from, fx_dtype to)
{
    return from == to ||
           (!fx_dtype_is_complex(from) && !fx_dtype_is_complex(to) && to != FX_F8_E8M0);
}

bool fx_cast(void *to, fx_dtype to_type, const void *from, fx_dtype from_type, size_t count)
{
    if (count && from_type == to_type) {
        memcpy(to, from, count * fx_dtype_size(to_type));
        return true;
    }
    bool from_floats = fx_dtype_is_float(from_type), to_floats = fx_dtype_is_float(to_type);
    for (size_t done = 0; done < count; done += FX_BLOCK) {
        size_t part = FX_MIN(count - done, (size_t)FX_BLOCK);
        void *target = (uint8_t *)to + done * fx_dtype_size(to_type);
        const void *source = (const uint8_t *)from + done * fx_dtype_size(from_type);
        if (to_floats)
            (from_floats ? cast_floats : integers_to_floats)(target, to_type, source, from_type,
                                                             part);
        else if (!(from_floats ? floats_to_integers : cast_integers)(target, to_type, source,
                                                                     from_type, part))
            return false;
    }
    return true;
}

fx_dtype fx_real_dtype(fx_dtype dtype)
{
    return dtype == FX_C64 ? FX_F32 : dtype == FX_C128 ? FX_F64 : dtype;
}

fx_dtype fx_real_parts(fx_dtype dtype, size_t *count)
{
    *count *= fx_dtype_is_complex(dtype) ? 2 : 1;
    return fx_real_dtype(dtype);
}

fx_blocks fx_blocks_over(const void *values, fx_dtype dtype, size_t count)
{
    dtype = fx_real_parts(dtype, &count);
    return (fx_blocks){values, dtype, count};
}

fx_blocks fx_blocks_take(fx_blocks *blocks, size_t most)
{
    fx_blocks taken = {blocks->next, blocks->dtype, FX_MIN(blocks->left, most)};
    blocks->next += taken.left * fx_dtype_size(taken.dtype);
    blocks->left -= taken.left;
    return taken;
}

size_t fx_blocks_next(fx_blocks *blocks, double block[static FX_BLOCK])
{
    fx_blocks taken = fx_blocks_take(blocks, FX_BLOCK);
    fx_cast(block, FX_F64, taken.next, taken.dtype, taken.left);
    return taken.left;
}
