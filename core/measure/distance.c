/* Compares values of any two dtypes. */
#include "core/measure/distance.h"

#include <float.h>
#include <math.h>

#include "core/base/error.h"
#include "core/model/cast.h"

void fx_distance_add(fx_distance *total, const fx_distance *part)
{
    total->aa += part->aa;
    total->bb += part->bb;
    total->ab += part->ab;
    total->error_squares += part->error_squares;
    total->max_error = fmax(total->max_error, part->max_error);
    total->unequal += part->unequal;
}

/* For what the kernel cannot take: values that are not finite, or not exact in a double. */
static fx_distance compare_exactly(const void *a, fx_dtype a_type, const void *b, fx_dtype b_type,
                                   size_t count)
{
    fx_distance total = {0};
    for (size_t i = 0; i < count; i++) {
        long double x = fx_value_at(a, a_type, i), y = fx_value_at(b, b_type, i);
        fx_distance one = {.unequal = x != y && !(isnan(x) && isnan(y))};
        if (isfinite(x) && isfinite(y)) {
            one.aa = (double)(x * x);
            one.bb = (double)(y * y);
            one.ab = (double)(x * y);
            one.max_error = (double)fabsl(x - y);
        } else if (one.unequal) {
            one.max_error = INFINITY;
        }
        one.error_squares = one.max_error * one.max_error;
        fx_distance_add(&total, &one);
    }
    return total;
}

static bool fits_a_double(fx_dtype dtype)
{
    return dtype != FX_I64 && dtype != FX_U64;
}

static fx_distance compare_block(const void *a, fx_dtype a_type, const void *b, fx_dtype b_type,
                                 size_t count)
{
    if (fits_a_double(a_type) && fits_a_double(b_type)) {
        double x[FX_BLOCK], y[FX_BLOCK];
        fx_cast(x, FX_F64, a, a_type, count);
        fx_cast(y, FX_F64, b, b_type, count);
        size_t padded = count;
        for (; padded % FX_LANES; padded++)
            x[padded] = y[padded] = 0;
        fx_distance sums = fx_kernel()->compare(x, y, padded);
        if (isfinite(sums.error_squares))
            return sums;
    }
    return compare_exactly(a, a_type, b, b_type, count);
}

fx_distance fx_distance_of(const void *a, fx_dtype a_type, const void *b, fx_dtype b_type,
                           size_t count)
{
    size_t b_count = count;
    a_type = fx_real_parts(a_type, &count);
    b_type = fx_real_parts(b_type, &b_count);

    fx_distance total = {0};
    for (size_t done = 0; done < count; done += FX_BLOCK) {
        fx_distance part = compare_block((const uint8_t *)a + done * fx_dtype_size(a_type), a_type,
                                         (const uint8_t *)b + done * fx_dtype_size(b_type), b_type,
                                         FX_MIN(count - done, (size_t)FX_BLOCK));
        fx_distance_add(&total, &part);
    }
    return total;
}

double fx_distance_snr(const fx_distance *distance)
{
    if (!distance->unequal)
        return INFINITY;
    double snr = 10 * log10(distance->aa / fmax(distance->error_squares, DBL_TRUE_MIN));
    return isnan(snr) ? -INFINITY : fmin(snr, FX_EXTREME_SNR);
}

double fx_distance_cosine(const fx_distance *distance)
{
    double lengths = sqrt(distance->aa) * sqrt(distance->bb);
    if (!distance->unequal)
        return 1;
    return lengths > 0 && isfinite(lengths) ? fmax(-1, fmin(distance->ab / lengths, 1)) : NAN;
}
