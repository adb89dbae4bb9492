/* Sorts a sample by magnitude into half octaves, from which the entropy at each step follows. */
#include "pipelines/stages/rate_curve.h"

#include <math.h>

#include "pipelines/coding/entropy.h"

enum { SAMPLES = 2048, PARTS_OF_A_BIT = 2048 };

/* Jittered, so as not to follow a column of a matrix. Returns how many are finite. */
static size_t take_sample(float *sample, size_t size, const float *values, size_t count)
{
    size_t taken = 0;
    for (size_t i = 0; i < size; i++) {
        size_t first = i * count / size, width = (i + 1) * count / size - first;
        sample[taken] = values[first + ((uint64_t)fx_random_at(0, first) * width >> 32)];
        taken += isfinite(sample[taken]) ? 1 : 0;
    }
    return taken;
}

/* Values that lie to one side of zero are coded by their distance from the middle. */
static float centre_of(const float *sample, size_t size)
{
    double sum = 0, squares = 0;
    for (size_t i = 0; i < size; i++) {
        sum += sample[i];
        squares += (double)sample[i] * sample[i];
    }
    bool mean_exceeds_spread = 2 * sum * sum > squares * (double)size;
    return mean_exceeds_spread ? (float)(sum / (double)size) : 0;
}

static unsigned level_of(float magnitude)
{
    uint32_t bits = fx_float_bits(magnitude), mantissa = (1U << 23) - 1;
    return 2 * (bits >> 23) + ((bits & mantissa) >= (fx_float_bits((float)M_SQRT2) & mantissa));
}

static double information(double share)
{
    return share > 0 ? -share * fx_exact_log2(share) : 0;
}

/* `from[l]` is the share of the values at level l or above. Those under half a step become zero,
 * and those up to 1.4 steps one. Beyond that, an octave's values are spread evenly over its cells.
 */
static double entropy_at(const float *from, unsigned level)
{
    double nonzero = from[FX_MAX(level, 3U) - 2];
    double bits = information(1 - nonzero) + nonzero + information(nonzero - from[level + 1]);
    for (unsigned above = 1; from[level + above] > 0; above += 2) {
        double share = from[level + above] - from[level + above + 2];
        bits += information(share) + share * above / 2;
    }
    return bits;
}

fx_rate_curve fx_rate_curve_of(const float *values, size_t count)
{
    enum { LEVELS_TO_ZERO = 3, LEVELS = FX_HIGHEST_LEVEL + 2 * LEVELS_TO_ZERO };
    float sample[SAMPLES], from[LEVELS] = {0};
    size_t size = FX_MIN(count, (size_t)SAMPLES);
    size_t taken = take_sample(sample, size, values, count);
    float centre = centre_of(sample, taken);
    unsigned highest = 0;
    for (size_t i = 0; i < taken; i++) {
        unsigned level = level_of(fabsf(sample[i] - centre));
        from[level]++;
        highest = FX_MAX(highest, level);
    }
    if (highest == 0)
        return (fx_rate_curve){.finite = (uint32_t)(count * taken / size)};

    float so_far = 0;
    for (unsigned level = highest; level > 0; level--) {
        so_far += from[level];
        from[level] = so_far / (float)taken;
    }
    fx_rate_curve curve = {(uint32_t)(count * taken / size),
                           .top = (uint16_t)(highest + LEVELS_TO_ZERO)};
    for (unsigned i = 1; i < FX_CURVE_POINTS; i++) {
        double bits = entropy_at(from, curve.top - FX_MIN(i, (unsigned)curve.top));
        curve.rates[i] = (uint16_t)fmax(bits * PARTS_OF_A_BIT, curve.rates[i - 1]);
    }
    return curve;
}

double fx_rate_curve_at(const fx_rate_curve *curve, double level)
{
    double depth = fmax(curve->top - level, 0);
    /* Past its last point, the curve goes straight on. */
    size_t point = FX_MIN((size_t)depth, (size_t)FX_CURVE_POINTS - 2);
    double slope = curve->rates[point + 1] - curve->rates[point];
    return (curve->rates[point] + slope * (depth - (double)point)) / PARTS_OF_A_BIT;
}
