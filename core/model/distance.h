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

/* What has become of the second side in the first, as training would leave it or not. */
typedef enum {
    FX_KIN_SAME,    /* They are apart by at most a tenth of the lesser norm, */
    FX_KIN_CLOSE,   /* by at most three quarters of it, */
    FX_KIN_NEAR,    /* or by at most all of it, so that the change is the cheaper thing to send. */
    FX_KIN_FAR,     /* The first may still hold the second, grown or decayed. */
    FX_KIN_LOST,    /* It does not: it is nearer to zero, and points elsewhere. */
    FX_KIN_SMALL,   /* Likewise, and it has under a quarter of the norm. */
    FX_KIN_UNKNOWN, /* The second is all zeros, or a value is not finite. */
} fx_kinship;

/* `count` is the number of values, which says what chance can do. */
fx_kinship fx_distance_kinship(const fx_distance *distance, uint64_t count);
/* True if the cosine is as small as that of two random starts. */
bool fx_distance_is_chance(const fx_distance *distance, uint64_t count);

#endif
