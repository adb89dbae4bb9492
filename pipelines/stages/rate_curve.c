/* Sorts a sample by magnitude into half octaves, from which the entropy at each step follows. */
#include "pipelines/stages/rate_curve.h"

#include <math.h>

#include "pipelines/coding/entropy.h"

/* The fewer give a rate to about 0.03 bits, and a share that is off by so much costs 0.01 dB. They
 * serve while they are as large a part of the values as the others are of a full chunk. */
enum { SAMPLES = 4096, FEWER_SAMPLES = 1024, PARTS_OF_A_BIT = 2048 };

/* Copies all of `count` values, or a power of two. Jittered, so as not to follow a column. */
static const void *pick(void *picked, size_t size, const void *values, size_t count, size_t width)
{
    if (!values || size == count)
        return values;
    int halvings = __builtin_ctzll(size);
    for (size_t i = 0; i < size; i++) {
        size_t at = (i * count + ((uint64_t)fx_random_at(0, i) * count >> 32)) >> halvings;
        const uint8_t *value = (const uint8_t *)values + at * width;
        fx_store_value((uint8_t *)picked + i * width, fx_load_value(value, width), width);
    }
    return picked;
}

/* What would be quantized, for `size` of the values. NULL if memory ran out. */
static const float *take_sample(const fx_update *all, size_t size, fx_scratch *scratch)
{
    struct {
        double values[SAMPLES], base[SAMPLES];
        float residual[SAMPLES];
    } *room = fx_scratch_push(scratch, sizeof *room);
    if (!room)
        return NULL;
    size_t width = fx_dtype_size(all->dtype);
    fx_update some = {all->dtype, size, pick(room->values, size, all->values, all->count, width),
                      pick(room->base, size, all->base, all->count, width),
                      pick(room->residual, size, all->residual, all->count, sizeof(float))};
    const float *floats = fx_as_floats(some.values, some.dtype, size, scratch);
    return floats ? fx_update_floats(&some, floats, false, scratch) : NULL;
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

static fx_rate_curve curve_of(const float *sample, size_t taken)
{
    enum { LEVELS_TO_ZERO = 3, LEVELS = FX_HIGHEST_LEVEL + 2 * LEVELS_TO_ZERO };
    uint16_t counts[LEVELS] = {0};
    float from[LEVELS] = {0};
    float centre = centre_of(sample, taken);
    unsigned highest = 0;
    for (size_t i = 0; i < taken; i++) {
        unsigned level = level_of(fabsf(sample[i] - centre));
        counts[level]++;
        highest = FX_MAX(highest, level);
    }
    if (highest == 0)
        return (fx_rate_curve){0};

    float so_far = 0;
    for (unsigned level = highest; level > 0; level--) {
        so_far += (float)counts[level];
        from[level] = so_far / (float)taken;
    }
    fx_rate_curve curve = {.top = (uint16_t)(highest + LEVELS_TO_ZERO)};
    for (unsigned i = 1; i < FX_CURVE_POINTS; i++) {
        double bits = entropy_at(from, curve.top - FX_MIN(i, (unsigned)curve.top));
        curve.rates[i] = (uint16_t)fmax(bits * PARTS_OF_A_BIT, curve.rates[i - 1]);
    }
    return curve;
}

fx_status fx_rate_curve_estimate(fx_rate_curve *curve, const fx_update *update, fx_scratch *scratch,
                                 fx_error *err)
{
    bool is_short = update->count <= FX_CHUNK_VALUES / (SAMPLES / FEWER_SAMPLES);
    size_t size = FX_MIN(update->count, (size_t)(is_short ? FEWER_SAMPLES : SAMPLES)), taken = 0;
    const float *sample = take_sample(update, size, scratch);
    if (!sample)
        return fx_out_of_memory(err);
    float finite[SAMPLES];
    for (size_t i = 0; i < size; i++)
        if (isfinite(sample[i]))
            finite[taken++] = sample[i];
    if (taken == 0) {
        *curve = (fx_rate_curve){0};
        return FX_OK;
    }
    *curve = curve_of(finite, taken);
    curve->finite = (uint32_t)(update->count * taken / size);
    return FX_OK;
}

double fx_rate_curve_at(const fx_rate_curve *curve, double level)
{
    double depth = fmax(curve->top - level, 0);
    /* Past its last point, the curve goes straight on. */
    size_t point = FX_MIN((size_t)depth, (size_t)FX_CURVE_POINTS - 2);
    double slope = curve->rates[point + 1] - curve->rates[point];
    return (curve->rates[point] + slope * (depth - (double)point)) / PARTS_OF_A_BIT;
}

/* On a coarse grid few values are not zero, and most of their bits only say where they are. So a
 * bit buys less than the step suggests, and the step must be wider to make up for it. */
double fx_rate_curve_worth(const fx_rate_curve *curve, double level)
{
    enum { ROUNDS = 3 };
    /* Fitted to Gaussian values. */
    static const double fine_rate = 1.6, dearer_for_each_halving = 0.64, least_rate = 0x1p-10;
    double rate = fx_rate_curve_at(curve, level);
    for (int i = 0; i < ROUNDS && rate > 0; i++) {
        double dearness =
            1 + dearer_for_each_halving * fx_exact_log2(fine_rate / fmax(rate, least_rate));
        rate = fx_rate_curve_at(curve, level + fx_exact_log2(fmax(dearness, 1)));
    }
    return rate;
}

/* A parabola stands in for exp2, which differs between machines. */
double fx_noise_at(double level)
{
    double part = level - floor(level);
    return ldexp((1 + part * (2 + part) / 3) / 12, (int)level - 2 * 127);
}
