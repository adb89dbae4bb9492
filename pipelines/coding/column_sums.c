/* Integers add up alike in any order. Each column has one for the highest band of magnitudes that
 * it has met, and one for the band below. Smaller values hardly count, and are left out. */
#include "pipelines/coding/column_sums.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "pipelines/coding/lifts.h"

enum {
    FEWEST_ROWS_IN_A_CHUNK = 4,
    BAND_OCTAVES = 4,
    PARTS = 16, /* Of the least square in a band, which its sum counts in. */
    SUM_BITS = 28,
    FULL = (1 << SUM_BITS) - 1,
};

struct fx_column_sums {
    uint64_t length, rows;
    _Atomic uint64_t words[]; /* From the top: the highest band, its sum, and the sum below. */
};

bool fx_needs_column_sums(const fx_tensor *tensor)
{
    return fx_has_columns(tensor) && fx_tensor_chunks(tensor) > 1 &&
           fx_line_length(tensor) > FX_CHUNK_VALUES / FEWEST_ROWS_IN_A_CHUNK;
}

fx_column_sums *fx_column_sums_new(const fx_tensor *tensor)
{
    uint64_t length = fx_line_length(tensor);
    fx_column_sums *sums = calloc(1, sizeof *sums + length * sizeof *sums->words);
    if (sums) {
        sums->length = length;
        sums->rows = tensor->count / length;
    }
    return sums;
}

static double unit_of(int64_t band)
{
    return ldexp(1.0 / PARTS, 2 * (BAND_OCTAVES * (int)band - 127));
}

static uint64_t with_value(uint64_t word, uint64_t band, uint64_t parts)
{
    uint64_t top = word >> 2 * SUM_BITS, high = word >> SUM_BITS & FULL, low = word & FULL;
    if (band > top) {
        low = band == top + 1 ? high : 0;
        high = 0;
        top = band;
    }
    high = FX_MIN(high + (band == top ? parts : 0), (uint64_t)FULL);
    low = FX_MIN(low + (band + 1 == top ? parts : 0), (uint64_t)FULL);
    return top << 2 * SUM_BITS | high << SUM_BITS | low;
}

void fx_column_sums_add(fx_column_sums *sums, uint64_t first, const float *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(values[i]))
            continue;
        uint32_t band = (fx_float_bits(fabsf(values[i])) >> 23) / BAND_OCTAVES;
        uint64_t parts = (uint64_t)((double)values[i] * values[i] / unit_of(band));
        _Atomic uint64_t *word = &sums->words[(first + i) % sums->length];
        uint64_t old = atomic_load(word);
        while (!atomic_compare_exchange_weak(word, &old, with_value(old, band, parts)))
            ;
    }
}

double fx_column_mean_square(const fx_column_sums *sums, uint64_t place)
{
    uint64_t word = atomic_load(&sums->words[place % sums->length]);
    int64_t top = (int64_t)(word >> 2 * SUM_BITS);
    double high = (double)(word >> SUM_BITS & FULL), low = (double)(word & FULL);
    return (high * unit_of(top) + low * unit_of(top - 1)) / (double)sums->rows;
}
