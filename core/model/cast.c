/* Casts: kernels between the common floats, and one exact, slow path for all the rest. */
#include "core/model/cast.h"

#include <float.h>
#include <math.h>

#include "core/base/error.h"
#include "core/kernels/kernels.h"

_Static_assert(LDBL_MANT_DIG >= 64, "a long double must hold any 64-bit integer");

/* A float of 8 or 16 bits. Codes above `largest`, sign aside, are not finite. */
typedef struct {
    int mantissa_bits, bias;
    unsigned sign, largest, nan;
    bool has_infinity;
} small_float;

static const small_float small_floats[FX_DTYPE_COUNT] = {
    [FX_F16] = {10, 15, 0x8000, 0x7bff, 0x7e00, true},
    [FX_BF16] = {7, 127, 0x8000, 0x7f7f, 0x7fc0, true},
    [FX_F8_E5M2] = {2, 15, 0x80, 0x7b, 0x7f, true},
    [FX_F8_E4M3] = {3, 7, 0x80, 0x7e, 0x7f, false},
    [FX_F8_E5M2FNUZ] = {2, 16, 0x80, 0x7f, 0x80, false},
    [FX_F8_E4M3FNUZ] = {3, 8, 0x80, 0x7f, 0x80, false},
};

enum { E8M0_BIAS = 127, E8M0_NAN = 0xff };

static double decode_small(const small_float *type, unsigned code)
{
    unsigned magnitude = code & ~type->sign, one = 1U << type->mantissa_bits;
    int exponent = (int)(magnitude / one);
    double value = ldexp(exponent ? one + magnitude % one : magnitude,
                         FX_MAX(exponent, 1) - type->bias - type->mantissa_bits);
    if (magnitude > type->largest || code == type->nan)
        value = type->has_infinity && magnitude == type->largest + 1 ? INFINITY : NAN;
    return code & type->sign ? -value : value;
}

static unsigned encode_small(const small_float *type, long double value)
{
    unsigned sign = signbit(value) ? type->sign : 0, magnitude = type->largest + 1;
    if (fabsl(value) < 0x1p128L) {
        int least = 1 - type->bias, exponent = value == 0 ? least : FX_MAX(ilogbl(value), least);
        magnitude = (unsigned)lrintl(ldexpl(fabsl(value), type->mantissa_bits - exponent)) +
                    ((unsigned)(exponent - least) << type->mantissa_bits);
    }
    if (magnitude > type->largest)
        return sign | (type->has_infinity && !isnan(value) ? type->largest + 1 : type->nan);
    /* The "fnuz" types use the code of minus zero for NaN. */
    return (sign | magnitude) == type->nan ? 0 : sign | magnitude;
}

/* The exponent-only float8. A tie goes up, and zero becomes the least value. */
static unsigned encode_power_of_two(long double value)
{
    if (!(value >= 0 && value < 0x1.8p127L))
        return E8M0_NAN;
    if (value < 0x1p-127L)
        return 0;
    int exponent = ilogbl(value);
    return (unsigned)(exponent + E8M0_BIAS) + (value >= ldexpl(1.5L, exponent));
}

long double fx_value_at(const void *values, fx_dtype dtype, size_t index)
{
    size_t size = fx_dtype_size(dtype), spare = 64 - 8 * size;
    uint64_t bits = fx_load((const uint8_t *)values + index * size, size);
    if (fx_dtypes[dtype].kind == FX_KIND_SIGNED)
        return (long double)((int64_t)(bits << spare) >> spare);
    if (!fx_dtype_is_float(dtype))
        return (long double)(dtype == FX_BOOL ? bits != 0 : bits);
    if (dtype == FX_F64)
        return fx_double_from_bits(bits);
    if (dtype == FX_F32)
        return fx_float_from_bits((uint32_t)bits);
    if (dtype == FX_F8_E8M0)
        return bits == E8M0_NAN ? NAN : ldexp(1, (int)bits - E8M0_BIAS);
    return decode_small(&small_floats[dtype], (unsigned)bits);
}

static bool encode(long double value, fx_dtype dtype, uint64_t *bits)
{
    if (fx_dtype_is_float(dtype)) {
        *bits = dtype == FX_F64       ? fx_double_bits((double)value)
                : dtype == FX_F32     ? fx_float_bits((float)value)
                : dtype == FX_F8_E8M0 ? encode_power_of_two(value)
                                      : encode_small(&small_floats[dtype], value);
        return true;
    }
    bool is_signed = fx_dtypes[dtype].kind == FX_KIND_SIGNED;
    int magnitude_bits = dtype == FX_BOOL ? 1 : (int)(8 * fx_dtype_size(dtype)) - is_signed;
    long double whole = rintl(value), end = ldexpl(1, magnitude_bits);
    if (!(whole >= (is_signed ? -end : 0) && whole < end))
        return false;
    *bits = is_signed ? (uint64_t)(int64_t)whole : (uint64_t)whole;
    return true;
}

static bool cast_one_by_one(uint8_t *to, fx_dtype to_type, const void *from, fx_dtype from_type,
                            size_t count)
{
    size_t size = fx_dtype_size(to_type);
    for (size_t i = 0; i < count; i++) {
        uint64_t bits;
        if (!encode(fx_value_at(from, from_type, i), to_type, &bits))
            return false;
        fx_store(to + i * size, bits, size);
    }
    return true;
}

static bool has_kernels(fx_dtype dtype)
{
    return dtype == FX_F16 || dtype == FX_BF16 || dtype == FX_F32 || dtype == FX_F64;
}

/* An inexact result gets an odd last bit, so that rounding it again is as good as rounding once. */
static void round_to_odd(float *to, const double *from, size_t count)
{
    fx_kernel()->f64_to_f32(to, from, count);
    for (size_t i = 0; i < count; i++) {
        double wanted = fabs(from[i]), got = fabsf(to[i]);
        to[i] = fx_float_from_bits((fx_float_bits(to[i]) - (got > wanted)) |
                                   (got > wanted || got < wanted));
    }
}

static void integers_to_float64(double *to, const uint8_t *from, fx_dtype from_type, size_t count)
{
    size_t size = fx_dtype_size(from_type), spare = 64 - 8 * size;
    bool is_signed = fx_dtypes[from_type].kind == FX_KIND_SIGNED;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = fx_load_value(from + i * size, size);
        to[i] = is_signed ? (double)((int64_t)(bits << spare) >> spare)
                          : (double)(from_type == FX_BOOL ? bits != 0 : bits);
    }
}

static void to_float32(float *to, const void *from, fx_dtype from_type, size_t count)
{
    if (from_type == FX_F64)
        fx_kernel()->f64_to_f32(to, from, count);
    else
        (from_type == FX_F16 ? fx_kernel()->f16_to_f32 : fx_kernel()->bf16_to_f32)(to, from, count);
}

static void from_float32(void *to, fx_dtype to_type, const float *from, size_t count)
{
    if (to_type == FX_F64)
        fx_kernel()->f32_to_f64(to, from, count);
    else
        (to_type == FX_F16 ? fx_kernel()->f32_to_f16 : fx_kernel()->f32_to_bf16)(to, from, count);
}

static void cast_through_float32(uint8_t *to, fx_dtype to_type, const uint8_t *from,
                                 fx_dtype from_type, size_t count)
{
    for (size_t done = 0; done < count; done += FX_BLOCK) {
        float block[FX_BLOCK];
        size_t part = FX_MIN(count - done, (size_t)FX_BLOCK);
        const void *source = from + done * fx_dtype_size(from_type);
        if (from_type == FX_F64)
            round_to_odd(block, source, part);
        else
            to_float32(block, source, from_type, part);
        from_float32(to + done * fx_dtype_size(to_type), to_type, block, part);
    }
}

bool fx_cast_exists(fx_dtype from, fx_dtype to)
{
    return from == to ||
           (!fx_dtype_is_complex(from) && !fx_dtype_is_complex(to) && to != FX_F8_E8M0);
}

bool fx_cast(void *to, fx_dtype to_type, const void *from, fx_dtype from_type, size_t count)
{
    if (count == 0)
        return true;
    bool fast = has_kernels(from_type) && has_kernels(to_type);
    if (from_type == to_type)
        memcpy(to, from, count * fx_dtype_size(to_type));
    else if (fast && to_type == FX_F32)
        to_float32(to, from, from_type, count);
    else if (fast && from_type == FX_F32)
        from_float32(to, to_type, from, count);
    else if (fast)
        cast_through_float32(to, to_type, from, from_type, count);
    else if (to_type == FX_F64 && !fx_dtype_is_float(from_type))
        integers_to_float64(to, from, from_type, count);
    else
        return cast_one_by_one(to, to_type, from, from_type, count);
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
