/* `bits` promises about 6.02 * bits - 2 dB, and no row or column may fall over 18 dB under that.
 * Each chunk sees to its own part of every line, which is enough for the whole line. */
#ifndef FX_PIPELINES_CODING_PROMISE_H
#define FX_PIPELINES_CODING_PROMISE_H

#include "pipelines/coding/column_sums.h"
#include "pipelines/coding/grid_fit.h"

/* Up to so many bits, even a line that is erased keeps the promise. */
static const double fx_bits_without_promise = 20 / 6.02;

typedef struct {
    double promised_bits;
    double bits; /* These two are for fx_fit_size. */
    size_t overhead;
    bool has_columns;
    bool has_residual; /* Then what the dtype cannot hold is not lost, and does not count. */
    const fx_column_sums *column_sums; /* Optional. */
    uint64_t first;                    /* The place of the chunk's first value in its tensor. */
    const float *signal; /* Optional: the whole, if the values are only a remainder of it. */
} fx_terms;

/* As fx_fit_size, but lifts the lines that need it, and exceeds the size if it must. Returns
 * false if memory ran out. */
bool fx_fit_promise(fx_quantized *q, fx_terms terms, fx_fit *fit, fx_scratch *scratch);

#endif
