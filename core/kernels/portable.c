/* The kernels in plain C: the definition that the vector versions are held to. */

#include "core/kernels/kernel_set.h"

static void split_planes(uint8_t *planes, size_t stride, const uint8_t *values, size_t count,
                         size_t width, bool rotate)
{
    size_t plain = rotate ? width - 2 : width;
    for (size_t byte = 0; byte < plain; byte++)
        for (size_t i = 0; i < count; i++)
            planes[byte * stride + i] = values[i * width + byte];
    for (size_t i = 0; rotate && i < count; i++) {
        uint64_t top = fx_load(values + i * width + plain, 2);
        planes[plain * stride + i] = (uint8_t)(top << 1 | top >> 15);
        planes[(plain + 1) * stride + i] = (uint8_t)(top >> 7);
    }
}

void fx_join_remaining_planes(uint8_t *values, const uint8_t *const *planes, size_t first,
                              size_t count, size_t width, bool rotate)
{
    size_t plain = rotate ? width - 2 : width;
    for (size_t byte = 0; byte < plain; byte++)
        for (size_t i = first; i < count; i++)
            values[i * width + byte] = planes[byte][i];
    for (size_t i = first; rotate && i < count; i++) {
        uint32_t top = (uint32_t)planes[plain + 1][i] << 8 | planes[plain][i];
        fx_store(values + i * width + plain, top >> 1 | top << 15, 2);
    }
}

static void join_planes(uint8_t *values, const uint8_t *const *planes, size_t count, size_t width,
                        bool rotate)
{
    fx_join_remaining_planes(values, planes, 0, count, width, rotate);
}

/* Uniform in [-0.5, 0.5). */
static float dither_at(const fx_grid *grid, size_t position)
{
    if (!grid->dithered)
        return 0;
    return (float)(fx_random_at(grid->dither_key, position) >> 8) * 0x1p-24F - 0.5F;
}

static void quantize(const fx_grid *grid, const float *values, size_t first, size_t count,
                     int32_t *indices, uint8_t *tokens)
{
    float inverse = 1 / grid->step;
    for (size_t i = 0; i < count; i++) {
        indices[i] = FX_ESCAPE;
        float scaled = values[i] * inverse - copysignf(grid->dead_zone, values[i]);
        if (fabsf(values[i]) <= grid->limit)
            indices[i] = (int32_t)lrintf(scaled + dither_at(grid, first + i)) - grid->centre;
        tokens[i] = fx_token_of(indices[i]);
    }
}

static void dequantize(const fx_grid *grid, const int32_t *indices, size_t first, size_t count,
                       float *values)
{
    for (size_t i = 0; i < count; i++) {
        int32_t level = (int32_t)((uint32_t)indices[i] + (uint32_t)grid->centre);
        float pull = (float)((level > 0) - (level < 0)) * grid->pulls[fx_magnitude_of(level) > 1];
        values[i] = ((float)level - pull - dither_at(grid, first + i)) * grid->step;
    }
}

static uint32_t peak(const float *values, size_t count)
{
    uint32_t highest = 0;
    for (size_t i = 0; i < count; i++)
        highest = fx_higher_peak(highest, fx_float_bits(values[i]) & INT32_MAX);
    return highest;
}

static uint32_t subtract(float *changes, const float *values, const float *base, size_t count)
{
    for (size_t i = 0; i < count; i++)
        changes[i] = values[i] - base[i];
    return fx_higher_peak(peak(values, count), peak(base, count));
}

static void add_changes(float *sums, const float *base, const float *changes, float largest,
                        size_t count)
{
    for (size_t i = 0; i < count; i++) {
        float sum = base[i] + changes[i];
        sums[i] = changes[i] != 0 && fabsf(sum) <= largest ? sum : base[i];
    }
}

enum { F32_INFINITY = 0x7f800000, F16_INFINITY = 0x7c00, F16_QUIET = 0x200 };

static void f16_to_f32(float *to, const uint16_t *from, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t magnitude = from[i] & 0x7fffU, bits;
        if (magnitude >= F16_INFINITY)
            bits = F32_INFINITY | magnitude << 13 | (magnitude > F16_INFINITY ? FX_F32_QUIET : 0);
        else if (magnitude >= 0x400)
            bits = (magnitude << 13) + ((127 - 15) << 23);
        else
            bits = fx_float_bits((float)magnitude * 0x1p-24F);
        to[i] = fx_float_from_bits(bits | (from[i] & 0x8000U) << 16);
    }
}

static uint32_t shift_to_nearest_even(uint32_t bits, unsigned shift)
{
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

static void f32_to_f16(uint16_t *to, const float *from, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        float size = fabsf(from[i]);
        uint32_t magnitude = fx_float_bits(size), bits;
        if (magnitude > F32_INFINITY)
            bits = F16_INFINITY | F16_QUIET | (magnitude >> 13 & 0x3ff);
        else if (size >= 0x1p16F)
            bits = F16_INFINITY;
        else if (size >= 0x1p-14F)
            bits = shift_to_nearest_even(magnitude - ((127 - 15) << 23), 13);
        else
            bits = (uint32_t)lrintf(size * 0x1p24F);
        to[i] = (uint16_t)(bits | (fx_float_bits(from[i]) >> 16 & 0x8000));
    }
}

static void bf16_to_f32(float *to, const uint16_t *from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] = fx_float_from_bits((uint32_t)from[i] << 16);
}

static void f32_to_bf16(uint16_t *to, const float *from, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = fx_float_bits(from[i]);
        to[i] = (uint16_t)(isnan(from[i]) ? (bits | FX_F32_QUIET) >> 16
                                          : shift_to_nearest_even(bits, 16));
    }
}

static void f32_to_f64(double *to, const float *from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] = from[i];
}

static void f64_to_f32(float *to, const double *from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] = (float)from[i];
}

/* By halves, so that most levels run within the cache. */
static void hadamard(float *values, size_t count)
{
    enum { IN_CACHE = 4096 };
    size_t half = 1;
    if (count > IN_CACHE) {
        half = count / 2;
        hadamard(values, half);
        hadamard(values + half, half);
    }
    for (; half < count; half *= 2) {
        for (float *low = values; low < values + count; low += 2 * half) {
            for (size_t i = 0; i < half; i++) {
                float a = low[i], b = low[half + i];
                low[i] = a + b;
                low[half + i] = a - b;
            }
        }
    }
}

static void scale_with_signs(float *values, const uint32_t *words, unsigned bit, float factor,
                             size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] *= fx_float_from_bits(fx_float_bits(factor) ^ (~words[i] >> bit) << 31);
}

static fx_pair_sums compare(const double *a, const double *b, size_t count)
{
    fx_lanes aa = {0}, bb = {0}, ab = {0}, squares = {0};
    double max_error = 0;
    uint64_t unequal = 0;
    for (size_t i = 0; i < count; i++) {
        double error = fabs(a[i] - b[i]);
        aa.of[i % FX_LANES] += a[i] * a[i];
        bb.of[i % FX_LANES] += b[i] * b[i];
        ab.of[i % FX_LANES] += a[i] * b[i];
        squares.of[i % FX_LANES] += error * error;
        max_error = error > max_error ? error : max_error;
        unequal += a[i] != b[i];
    }
    return (fx_pair_sums){fx_lanes_sum(aa),      fx_lanes_sum(bb), fx_lanes_sum(ab),
                          fx_lanes_sum(squares), max_error,        unequal};
}

static fx_moments moments(const double *values, double centre, size_t count)
{
    fx_lanes sum = {0}, squares = {0};
    double min = INFINITY, max = -INFINITY;
    uint64_t zeros = 0;
    for (size_t i = 0; i < count; i++) {
        double distance = values[i] - centre;
        sum.of[i % FX_LANES] += distance;
        squares.of[i % FX_LANES] += distance * distance;
        min = values[i] < min ? values[i] : min;
        max = values[i] > max ? values[i] : max;
        zeros += values[i] == 0;
    }
    return (fx_moments){fx_lanes_sum(sum), fx_lanes_sum(squares), min + 0.0, max + 0.0, zeros};
}

static bool all_finite(const double *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return false;
    return true;
}

static void add_scaled(double *sums, const double *values, double weight, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sums[i] += values[i] * weight;
}

static void order(double *low, double *high, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        double a = low[i], b = high[i];
        low[i] = b < a ? b : a;
        high[i] = a > b ? a : b;
    }
}

#define TRELLIS_WIDTH 4
#define TRELLIS_TARGET
#include "core/kernels/float8.h"
#include "core/kernels/lines.h"
#include "core/kernels/tile.h"
#include "core/kernels/trellis.h"

const fx_kernels fx_kernels_portable = FX_KERNEL_TABLE(portable);
