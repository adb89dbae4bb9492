/* How far one run of values is from another. NaN equals NaN, and minus zero equals zero. */
#ifndef FX_CORE_DIFFERENCE_H
#define FX_CORE_DIFFERENCE_H

#include "core/dtype.h"
#include "core/kernels/kernels.h"

/* Starts as {0}. A value that is finite on one side only makes the errors infinite. */
typedef fx_pair_sums fx_difference;

/* Both sides are real, or both complex. */
fx_difference fx_difference_of(const void *a, fx_dtype a_type, const void *b, fx_dtype b_type,
                               size_t count);
void fx_difference_add(fx_difference *total, const fx_difference *part);

#endif
