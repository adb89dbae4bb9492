/* The kernels that measure a row, and add it to the sums of its columns. Each version of the
 * kernels includes this as it does trellis.h. A row is summed in the same lanes at any width. */
#ifndef FX_CORE_KERNELS_LINES_H
#define FX_CORE_KERNELS_LINES_H

#include "core/kernels/tile.h"

enum { ROW_LANES = 16, ROW_VECTORS = ROW_LANES / TRELLIS_WIDTH };

#define EACH_ROW_VECTOR(v) _Pragma("GCC unroll 4") for (size_t v = 0; (v) < ROW_VECTORS; (v)++)

/* From these magnitudes on, a value counts as zero. */
static const float unsummable = 0x1p100F, not_finite = INFINITY;

VECTOR_FUNCTION floats magnitudes_under(float limit, floats values)
{
    ints bits = (ints)values & INT32_MAX;
    return (floats)(bits & ((int32_t)fx_float_bits(limit) > bits));
}

VECTOR_FUNCTION float magnitude_under(float limit, float value)
{
    return fabsf(value) < limit ? fabsf(value) : 0;
}

TRELLIS_TARGET static float sum_magnitudes(const float *values, float centre, size_t count)
{
    floats sums[ROW_VECTORS] = {0};
    for (; count >= ROW_LANES; count -= ROW_LANES, values += ROW_LANES)
        EACH_ROW_VECTOR (v)
            sums[v] += magnitudes_under(unsummable,
                                        (floats)load_ints(values + v * TRELLIS_WIDTH) - centre);
    float lanes[ROW_LANES], fours[4];
    memcpy(lanes, sums, sizeof lanes);
    for (size_t i = 0; i < 4; i++)
        fours[i] = (lanes[i] + lanes[i + 8]) + (lanes[i + 4] + lanes[i + 12]);
    float sum = (fours[0] + fours[1]) + (fours[2] + fours[3]);
    for (size_t i = 0; i < count; i++)
        sum += magnitude_under(unsummable, values[i] - centre);
    return sum;
}

TRELLIS_TARGET static void add_magnitudes(float *sums, const float *values, float centre,
                                          float weight, size_t count)
{
    size_t i = 0;
    for (; i + TRELLIS_WIDTH <= count; i += TRELLIS_WIDTH) {
        floats some = (floats)load_ints(sums + i) +
                      magnitudes_under(unsummable, (floats)load_ints(values + i) - centre) * weight;
        memcpy(sums + i, &some, sizeof some);
    }
    for (; i < count; i++)
        sums[i] += magnitude_under(unsummable, values[i] - centre) * weight;
}

TRELLIS_TARGET static double add_squares(double *sums, const float *values, size_t count)
{
    typedef doubles unaligned __attribute__((aligned(sizeof(double)), may_alias));
    typedef double widened __attribute__((vector_size(2 * sizeof(doubles))));
    doubles row[ROW_VECTORS][2] = {0};
    for (; count >= ROW_LANES; count -= ROW_LANES, values += ROW_LANES, sums += ROW_LANES) {
        EACH_ROW_VECTOR (v) {
            floats some =
                magnitudes_under(not_finite, (floats)load_ints(values + v * TRELLIS_WIDTH));
            union {
                widened whole;
                doubles halves[2];
            } wide = {__builtin_convertvector(some, widened)};
            doubles low = wide.halves[0] * wide.halves[0], high = wide.halves[1] * wide.halves[1];
            ((unaligned *)sums)[2 * v] += low;
            ((unaligned *)sums)[2 * v + 1] += high;
            row[v][0] += low;
            row[v][1] += high;
        }
    }
    double lanes[ROW_LANES];
    memcpy(lanes, row, sizeof lanes);
    fx_lanes fours;
    for (size_t i = 0; i < FX_LANES; i++)
        fours.of[i] = (lanes[i] + lanes[i + 8]) + (lanes[i + 4] + lanes[i + 12]);
    double sum = fx_lanes_sum(fours);
    for (size_t i = 0; i < count; i++) {
        double size = magnitude_under(not_finite, values[i]);
        sums[i] += size * size;
        sum += size * size;
    }
    return sum;
}

#endif
