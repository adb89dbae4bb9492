/* Searches for the quantizer's step. */
#include "pipelines/coding/grid.h"

#include <float.h>
#include <math.h>

#include "core/measure/distance.h"
#include "core/model/cast.h"

enum { CENTRE_SAMPLES = 31, SPREAD_SAMPLES = 2048, MAX_TRIALS = 16 };

/* A float's bits are nearly its logarithm, which makes them an exact scale to search on. */
#define OCTAVE ((double)(1 << 23))

/* Jittered, so as not to follow a column of a matrix. */
static float sample(const fx_quantized *q, size_t first, size_t stride)
{
    return q->values[first + ((uint64_t)fx_random_at(0, first) * stride >> 32)];
}

/* Indices are coded relative to this. It is zero unless nearly all values lie to one side of zero,
 * as the scales of a normalisation layer do. */
static float find_centre(const fx_quantized *q)
{
    float sorted[CENTRE_SAMPLES];
    size_t count = 0;
    for (size_t i = 0; i < CENTRE_SAMPLES; i++) {
        float value = sample(q, i * q->count / CENTRE_SAMPLES, q->count / CENTRE_SAMPLES);
        if (!isfinite(value))
            continue;
        size_t at = count++;
        for (; at && sorted[at - 1] > value; at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = value;
    }
    if (count == 0)
        return 0;
    float low = sorted[count / 8], high = sorted[count - 1 - count / 8], middle = sorted[count / 2];
    return (low > 0 || high < 0) && high - low < 2 * fabsf(middle) ? middle : 0;
}

/* The bits of the geometric mean distance from the centre, which no outlier can drag far. */
static double find_spread(const fx_quantized *q, float centre)
{
    uint64_t sum = 0, counted = 0;
    /* If the sample is all alike, only the whole chunk can show the few values that differ. */
    for (size_t stride = FX_MAX(q->count / SPREAD_SAMPLES, FX_MIN(q->count / 256 + 1, (size_t)8));;
         stride = 1) {
        for (size_t first = 0; first + stride <= q->count; first += stride) {
            float distance = fabsf(sample(q, first, stride) - centre);
            bool counts = distance > 0 && distance <= FLT_MAX;
            sum += counts ? fx_float_bits(distance) : 0;
            counted += counts;
        }
        if (counted || stride == 1)
            return counted ? (double)sum / (double)counted : fx_float_bits(fabsf(centre));
    }
}

static float largest_value(fx_dtype dtype)
{
    return dtype == FX_F16 ? 0x1.ffcp15F : dtype == FX_BF16 ? 0x1.fep127F : FLT_MAX;
}

/* The step and its inverse must both be normal numbers. */
static float clamp_step(const fx_quantized *q, double step)
{
    return (float)fmax(0x1p-126, fmin(step, (double)largest_value(q->dtype) / 8));
}

static void quantize_at(fx_quantized *q, float step, float centre)
{
    double reach = (double)step * FX_INDEX_LIMIT / 2;
    q->grid.step = step;
    /* Rounding up must not overflow the dtype. */
    q->grid.limit = (float)fmin(reach, (double)largest_value(q->dtype) * (1 - 0x1p-20) - step);
    q->grid.centre = fabsf(centre) < reach / 2 ? (int32_t)lrintf(centre / step) : 0;
    fx_kernel()->quantize(&q->grid, q->values, 0, q->count, q->indices, q->tokens);
}

typedef struct {
    fx_quantized *q;
    float centre;
    double bits, overhead_bits;
    size_t not_finite; /* SIZE_MAX until it is needed. */
} size_search;

/* Quantizes at a step, and returns by how many bits a value the result is too large. */
static double excess_at(size_search *s, double step_bits)
{
    fx_quantized *q = s->q;
    quantize_at(q, fx_float_from_bits((uint32_t)step_bits), s->centre);
    fx_count_tokens(&q->symbols);

    /* NaN and infinities are not quantized, so the other values do not pay for them. */
    fx_symbols charged = q->symbols;
    size_t count = q->count;
    if (charged.counts.of[FX_TOKEN_ESCAPE]) {
        if (s->not_finite == SIZE_MAX) {
            s->not_finite = 0;
            for (size_t i = 0; i < q->count; i++)
                s->not_finite += isfinite(q->values[i]) ? 0 : 1;
        }
        charged.counts.of[FX_TOKEN_ESCAPE] -= (uint32_t)s->not_finite;
        count = FX_MAX(count - s->not_finite, (size_t)1);
    }
    fx_entropy_cost cost = fx_entropy_estimate(&charged);
    double escapes = 8.0 * (double)fx_dtype_size(q->dtype) * charged.counts.of[FX_TOKEN_ESCAPE];
    /* A tiny tensor would spend everything on overhead. It goes over its size instead. */
    double overhead =
        fmin((cost.overhead + s->overhead_bits) / (double)count, fmin(s->bits / 2, 2));
    return (cost.payload + escapes) / (double)count + overhead - s->bits;
}

/* In a wide cell most values lie on the side nearer zero, so decoding with a shorter step is
 * closer. This least-squares step gains 1.2 dB at one bit, and next to nothing from four. */
static void shorten_step(fx_quantized *q)
{
    double along = 0, squares = 0;
    for (size_t i = 0; i < q->count; i++) {
        if (q->indices[i] != FX_ESCAPE) {
            along += (double)q->values[i] * q->indices[i];
            squares += (double)q->indices[i] * q->indices[i];
        }
    }
    if (squares > 0)
        q->grid.step = clamp_step(q, fmin(along / squares, q->grid.step));
}

static bool search_step(fx_quantized *q, double bits, size_t overhead)
{
    size_search s = {q, find_centre(q), bits,
                     8.0 * (double)(overhead + fx_grid_header_size(&q->grid)), SIZE_MAX};
    double spread = find_spread(q, s.centre), tolerance = fmin(bits / 200, 0.02);
    double finest = fmax(spread - 18 * OCTAVE, fx_float_bits(fabsf(s.centre)) - 20 * OCTAVE);
    double coarsest = fx_float_bits(clamp_step(q, INFINITY));
    finest = fmin(fmax(finest, fx_float_bits(clamp_step(q, 0))), coarsest);

    /* Right for Gaussian values. From there, a secant search: halving the step costs about a bit.
     */
    double step = spread + (3.02 - bits) * OCTAVE, slope = 1 / OCTAVE;
    double too_fine = 0, fits = 0, over = 0, under = 0, last_step = 0, last_excess = 0;
    for (int trial = 0; trial < MAX_TRIALS; trial++) {
        step = floor(fmax(finest, fmin(step, coarsest)));
        if (step == last_step)
            break;
        double excess = excess_at(&s, step);
        if (excess <= 0 && excess >= -tolerance)
            return true;
        *(excess > 0 ? &too_fine : &fits) = step;
        *(excess > 0 ? &over : &under) = fabs(excess);
        if (trial)
            slope = fmax((last_excess - excess) / (step - last_step), slope / 8);
        last_step = step;
        last_excess = excess;
        step += fmax(-8 * OCTAVE, fmin((excess + tolerance / 2) / slope, 32 * OCTAVE));
        if (too_fine > 0 && fits > 0 && (step <= too_fine || step >= fits || trial % 3 == 2))
            step = (too_fine + fits) / 2;
    }
    /* Values of a few levels, such as signs, may take just over the size, or else all become zero.
     */
    if (too_fine > 0 && under > bits / 2 && over < under)
        fits = too_fine;
    if (fits > 0 && fits != last_step)
        excess_at(&s, fits);
    return too_fine != 0;
}

bool fx_fit_size(fx_quantized *q, double bits, size_t overhead)
{
    bool reached = search_step(q, bits, overhead);
    if (bits < 4 && !q->grid.dithered && q->grid.centre == 0)
        shorten_step(q);
    return reached;
}

void fx_grid_restore(const fx_grid *grid, const int32_t *indices, size_t first, size_t count,
                     fx_dtype dtype, void *values)
{
    for (size_t done = 0; done < count; done += FX_BLOCK) {
        float block[FX_BLOCK];
        size_t part = FX_MIN(count - done, (size_t)FX_BLOCK);
        void *to = (uint8_t *)values + done * fx_dtype_size(dtype);
        fx_kernel()->dequantize(grid, indices + done, first + done, part,
                                dtype == FX_F32 ? to : block);
        if (dtype != FX_F32)
            fx_cast(to, dtype, block, FX_F32, part);
    }
}

/* Decodes as a reader will, so the bound holds whatever the rounding did. */
static void escape_violations(fx_quantized *q, size_t first, size_t count, double max_error)
{
    double restored[FX_BLOCK];
    const uint8_t *original = q->stored + first * fx_dtype_size(q->dtype);
    fx_grid_restore(&q->grid, q->indices + first, first, count, q->dtype, restored);
    if (fx_distance_of(original, q->dtype, restored, q->dtype, count).max_error < max_error)
        return;
    for (size_t i = 0; i < count; i++) {
        long double error = fx_value_at(original, q->dtype, i) - fx_value_at(restored, q->dtype, i);
        if (!(fabsl(error) <= max_error)) {
            q->indices[first + i] = FX_ESCAPE;
            q->tokens[first + i] = FX_TOKEN_ESCAPE;
        }
    }
}

/* Returns the size in bits. */
static double bound_at(fx_quantized *q, double step, float centre, double max_error)
{
    quantize_at(q, clamp_step(q, step), centre);
    for (size_t first = 0; first < q->count; first += FX_BLOCK)
        escape_violations(q, first, FX_MIN(q->count - first, (size_t)FX_BLOCK), max_error);
    fx_count_tokens(&q->symbols);
    return fx_entropy_estimate(&q->symbols).payload +
           8.0 * (double)fx_dtype_size(q->dtype) * q->symbols.counts.of[FX_TOKEN_ESCAPE];
}

void fx_fit_error(fx_quantized *q, double max_error)
{
    /* A shade under the widest step, to leave room for rounding. Rounding to a 16-bit dtype can
     * take much more; at half the step it never passes the bound. */
    double wide = 1.998 * max_error;
    float centre = find_centre(q);
    double size = bound_at(q, wide, centre, max_error);
    if (q->symbols.counts.of[FX_TOKEN_ESCAPE] > q->count / 32 &&
        bound_at(q, wide / 2, centre, max_error) > size)
        bound_at(q, wide, centre, max_error);
}
