/* What a tensor's values are like. A complex value counts as its two parts. */
#ifndef FX_CORE_MEASURE_STATISTICS_H
#define FX_CORE_MEASURE_STATISTICS_H

#include "core/base/context.h"
#include "core/model/model.h"

typedef struct {
    uint64_t finite, zeros, nans, infinities;
    double min, max, mean; /* Of the finite values; NaN if there are none. */
    long double squares;   /* Of their distances from the mean. It may not fit in a double. */
} fx_statistics;

void fx_statistics_add(fx_statistics *total, const fx_statistics *part);
/* Of the population, as NumPy's `std` is. */
double fx_statistics_deviation(const fx_statistics *statistics);

/* Reads the whole model, and fills one entry for each tensor. */
fx_status fx_model_statistics(const fx_model *model, fx_statistics *each, const fx_context *ctx,
                              fx_error *err);

/* Reads it again, and counts each tensor's finite values in `bins` equal steps from its least to
 * its greatest. `counts` is zeroed, and has `bins` entries for each tensor. */
fx_status fx_model_histograms(const fx_model *model, const fx_statistics *each, size_t bins,
                              uint64_t *counts, const fx_context *ctx, fx_error *err);

#endif
