/* Looks at a chunk's signs and exponents. */
#include "pipelines/coding/delicate.h"

#include <float.h>
#include <math.h>

#include "core/base/error.h"
#include "core/kernels/kernels.h"
#include "pipelines/coding/scales.h"

/* Within a narrower span, a step that suits the spread is small beside every value. */
static const float least_span = 2;

/* So few outliers are cheap to keep, and say nothing about the rest. */
enum { FEW_IN = 256 };

bool fx_is_spread_on_one_side(const float *values, size_t count)
{
    float nearest = INFINITY, farthest = 0;
    size_t positive = 0, negative = 0;
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(values[i]))
            continue;
        float size = fabsf(values[i]);
        nearest = size < nearest ? size : nearest;
        farthest = size > farthest ? size : farthest;
        positive += values[i] > 0;
        negative += values[i] < 0;
        if (FX_MIN(positive, negative) > count / FEW_IN)
            return false;
    }
    /* Cancellation or a placeholder can leave a few variances below zero. */
    bool has_one_sign = FX_MIN(positive, negative) <= (positive + negative) / FEW_IN;
    return has_one_sign && farthest > least_span * nearest;
}

/* Layers are rarely wider, and so few values cost little at any precision. */
enum { MOST_CHANNELS = 8192 };

/* The mean square over the squared mean magnitude is 1.6 for normal values, and 2 to 2.5 for
 * weights with long tails. */
static const double most_unevenness = 3;

/* Batch norm's means are like this where each channel has a scale of its own. */
static bool mixes_scales(const float *values, size_t count)
{
    double squares = fx_sum_of_squares(values, count);
    double sum = fx_kernel()->sum_magnitudes(values, 0, count);
    /* Most tensors are even enough with their zeros counted, which is quicker. */
    if ((double)count * squares <= most_unevenness * sum * sum)
        return false;
    size_t terms = 0;
    sum = 0;
    for (size_t i = 0; i < count; i++) {
        bool counts = isfinite(values[i]) && values[i] != 0;
        terms += counts;
        sum += counts ? fabsf(values[i]) : 0;
    }
    return (double)terms * squares > most_unevenness * sum * sum;
}

bool fx_needs_relative_precision(const float *values, size_t count)
{
    if (fx_is_spread_on_one_side(values, count))
        return true;
    return count <= MOST_CHANNELS && mixes_scales(values, count) &&
           isinf(fx_extreme_threshold(values, count));
}

/* A plain grid's error is about the change at most, and so a small share of any other value. */
enum { CHANGES_TO_ZERO = 16 };

bool fx_is_near_zero(float value, float change, float usual)
{
    return !(fabsf(value) >= CHANGES_TO_ZERO * fmaxf(fabsf(change), usual));
}

/* With more of them exact, relative precision for all costs little more. */
enum { NEAR_ZERO_IN = 8 };
/* Chance gives a correlation of so many standard errors. */
static const double chance_errors = 3;

bool fx_moves_like_weights(const float *values, const float *base, size_t count)
{
    double n = (double)count, size = 0, move = 0, sizes = 0, moves = 0, products = 0;
    for (size_t i = 0; i < count; i++) {
        double v = fabsf(values[i]), m = fabsf(values[i] - base[i]);
        size += v;
        move += m;
        sizes += v * v;
        moves += m * m;
        products += v * m;
    }
    size_t near_zero = 0;
    float usual = (float)sqrt(moves / n);
    for (size_t i = 0; i < count; i++)
        near_zero += values[i] != base[i] && fx_is_near_zero(values[i], values[i] - base[i], usual);

    double size_spread = sizes - size * size / n, move_spread = moves - move * move / n;
    double covariance = products - size * move / n, if_in_proportion = size_spread * move / size;
    double by_chance = chance_errors * sqrt(fmax(size_spread * move_spread, 0) / n);
    return near_zero <= count / NEAR_ZERO_IN && covariance <= if_in_proportion / 4 + by_chance;
}

static unsigned mantissa_bits(fx_dtype dtype)
{
    return dtype == FX_F64 ? 52 : dtype == FX_F32 ? 23 : dtype == FX_F16 ? 10 : 7;
}

bool fx_are_whole_numbers(const void *values, fx_dtype dtype, const float *as_floats, size_t count)
{
    enum { RUN = 32 };
    const uint8_t *bytes = (const uint8_t *)as_floats;
    double always_whole = (double)((uint64_t)1 << mantissa_bits(dtype));
    bool any_small = false, any_large = false;
    for (size_t i = 0; i < count; i++) {
        /* A mask is long runs of one value. */
        while (i % RUN == 0 && dtype != FX_F64 && i + RUN < count &&
               memcmp(bytes + i * sizeof(float), bytes + (i + 1) * sizeof(float),
                      RUN * sizeof(float)) == 0)
            i += RUN;
        double size = fabs(dtype == FX_F64 ? ((const double *)values)[i] : as_floats[i]);
        if (size < always_whole && size != (double)(int64_t)size)
            return false;
        any_small |= size > 0 && size < always_whole;
        any_large |= size >= always_whole && isfinite(size);
    }
    return any_small || !any_large;
}

/* As in 1e9 plus or minus 1, or a slow ramp, where the differences are all that the values say. */
static bool most_neighbours_are_within(fx_span values, size_t width, uint64_t unit)
{
    size_t changes = 0, slight = 0;
    uint64_t previous = 0;
    for (size_t at = 0; at < values.size; at += width) {
        uint64_t bits = fx_load_value(values.data + at, width);
        if (bits == 0 || bits == previous)
            continue;
        changes++;
        slight += FX_MAX(bits, previous) - FX_MIN(bits, previous) < unit;
        previous = bits;
    }
    return slight > changes / 2;
}

void fx_round_mantissas(uint8_t *rounded, fx_span values, fx_dtype dtype, unsigned kept_bits)
{
    size_t width = fx_dtype_size(dtype);
    unsigned mantissa = mantissa_bits(dtype);
    uint64_t unit = (uint64_t)1 << (mantissa - FX_MIN(kept_bits, mantissa));
    if (most_neighbours_are_within(values, width, unit))
        unit = 1;
    uint64_t exponents = dtype == FX_F64 ? 0x7ff : dtype == FX_F16 ? 0x1f : 0xff;
    for (size_t at = 0; at < values.size; at += width) {
        uint64_t bits = fx_load_value(values.data + at, width),
                 exponent = bits >> mantissa & exponents;
        /* Subnormals have no bits to spare, and the last octave could round to infinity. */
        bool may_round = exponent > 0 && exponent < exponents - 1;
        fx_store_value(rounded + at, may_round ? (bits + unit / 2) & -unit : bits, width);
    }
}

enum {
    OCTAVES = 256, /* A float's exponents: the first is zero's, and the last is not finite. */
    NOT_FINITE = OCTAVES - 1,
    LEAST_GAP = 3,    /* Empty octaves. Trained values have tails, but leave no such hole. */
    MASK_OCTAVES = 4, /* Masks use a level or two, which sums and rounding may split. */
    SAMPLES = 2048,
};

typedef struct {
    uint32_t counts[OCTAVES];
    unsigned highest_positive; /* The octave of the greatest finite value above zero. */
    size_t total;
} census;

static unsigned octave_of(float value)
{
    return fx_float_bits(value) >> 23 & NOT_FINITE;
}

static census take_census(const float *values, size_t count, size_t stride)
{
    census c = {.total = count / stride};
    float greatest = 0;
    for (size_t first = 0; first + stride <= count; first += stride) {
        float value = values[fx_jittered(first, stride)];
        c.counts[octave_of(value)]++;
        greatest = value > greatest && value <= FLT_MAX ? value : greatest;
    }
    c.highest_positive = octave_of(greatest);
    return c;
}

/* Returns the lowest octave of the values above the lowest gap that sets them apart, or 0. Weights
 * above a layer of dead ones are many, of many sizes and of both signs, and so are not extreme. */
static unsigned lowest_extreme_octave(const census *c)
{
    unsigned found = 0, above = 0, octaves = 0;
    size_t values = 0;
    for (unsigned octave = NOT_FINITE - 1; octave > 0; octave--) {
        if (!c->counts[octave])
            continue;
        bool are_penalties = c->highest_positive > 0 && c->highest_positive <= octave;
        bool stand_apart = octaves <= MASK_OCTAVES || values <= c->total / FEW_IN || are_penalties;
        if (above > octave + LEAST_GAP && stand_apart)
            found = above;
        above = octave;
        octaves++;
        values += c->counts[octave];
    }
    return found;
}

/* A mask may hide all but a few values, or be a few values itself: a sample can miss either. */
uint32_t fx_ordinary_peak(const float *values, size_t count)
{
    census sample = take_census(values, count, FX_MAX(count / SAMPLES, FX_MIN(count, (size_t)16)));
    unsigned highest = 0, octaves = 0;
    for (unsigned octave = 1; octave < NOT_FINITE; octave++) {
        highest = sample.counts[octave] ? octave : highest;
        octaves += sample.counts[octave] != 0;
    }
    bool looks_ordinary = octaves > MASK_OCTAVES && !lowest_extreme_octave(&sample);
    return looks_ordinary ? FX_MIN(highest + LEAST_GAP, (unsigned)NOT_FINITE) << 23 : 0;
}

float fx_extreme_threshold(const float *values, size_t count)
{
    if (fx_kernel()->peak(values, count) < fx_ordinary_peak(values, count))
        return INFINITY;
    census all = take_census(values, count, 1);
    unsigned octave = lowest_extreme_octave(&all);
    return octave ? fx_float_from_bits(octave << 23) : INFINITY;
}
