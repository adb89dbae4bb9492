/* How far one run of values is from another. NaN equals NaN, and minus zero equals zero. */
#ifndef FX_CORE_MODEL_DISTANCE_H
#define FX_CORE_MODEL_DISTANCE_H

#include "core/kernels/kernels.h"
#include "core/model/dtype.h"

/* Starts as {0}. A value that is finite on one side only makes the errors infinite. */
typedef struct {
    long double aa, bb, ab, error_squares; /* The square of a double may not fit in one. */
    double max_error;
    uint64_t unequal;
} fx_distance;

/* Both sides are real, or both complex. */
fx_distance fx_distance_of(const void *a, fx_dtype a_type, const void *b, fx_dtype b_type,
                           size_t count);
void fx_distance_add(fx_distance *total, const fx_distance *part);

enum { FX_EXTREME_SNR = 3080 }; /* Of the greatest double. */

/* In decibels, with the first side as the signal. Plus infinity only if the sides are equal. */
double fx_distance_snr(const fx_distance *distance);
/* NaN if just one side is all zeros. */
double fx_distance_cosine(const fx_distance *distance);

#endif
