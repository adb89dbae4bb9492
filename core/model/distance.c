/* Compares values of any two dtypes. */
#include "core/model/distance.h"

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

/* For what the kernel cannot take: values that are not finite, not exact in a double, or
 * too great or too slight to be squared in one. */
static fx_distance compare_exactly(fx_blocks a, fx_blocks b)
{
    fx_distance total = {0};
    for (size_t i = 0; i < a.left; i++) {
        long double x = fx_value_at(a.next, a.dtype, i), y = fx_value_at(b.next, b.dtype, i);
        fx_distance one = {.unequal = x != y && !(isnan(x) && isnan(y))};
        if (isfinite(x) && isfinite(y)) {
            one.aa = x * x;
            one.bb = y * y;
            one.ab = x * y;
            one.error_squares = (x - y) * (x - y);
            one.max_error = (double)fabsl(x - y);
        } else if (one.unequal) {
            one.error_squares = one.max_error = INFINITY;
        }
        fx_distance_add(&total, &one);
    }
    return total;
}

static bool fits_a_double(fx_dtype dtype)
{
    return dtype != FX_I64 && dtype != FX_U64;
}

/* Only the squares of float64 values can underflow. */
static bool may_have_underflowed(const fx_pair_sums *sums)
{
    static const double least_safe_sum = 1e-280;
    return fmin(sums->aa, sums->bb) < least_safe_sum ||
           (sums->unequal && sums->error_squares < least_safe_sum);
}

static fx_distance compare_block(fx_blocks a, fx_blocks b)
{
    if (fits_a_double(a.dtype) && fits_a_double(b.dtype)) {
        double x[FX_BLOCK], y[FX_BLOCK];
        size_t padded = a.left;
        fx_cast(x, FX_F64, a.next, a.dtype, a.left);
        fx_cast(y, FX_F64, b.next, b.dtype, b.left);
        for (; padded % FX_LANES; padded++)
            x[padded] = y[padded] = 0;
        fx_pair_sums s = fx_kernel()->compare(x, y, padded);
        bool is_wide = a.dtype == FX_F64 || b.dtype == FX_F64;
        if (isfinite(s.aa + s.bb + s.error_squares) && !(is_wide && may_have_underflowed(&s)))
            return (fx_distance){s.aa, s.bb, s.ab, s.error_squares, s.max_error, s.unequal};
    }
    return compare_exactly(a, b);
}

fx_distance fx_distance_of(const void *a, fx_dtype a_type, const void *b, fx_dtype b_type,
                           size_t count)
{
    fx_blocks x = fx_blocks_over(a, a_type, count), y = fx_blocks_over(b, b_type, count);
    fx_distance total = {0};
    while (x.left) {
        fx_distance part =
            compare_block(fx_blocks_take(&x, FX_BLOCK), fx_blocks_take(&y, FX_BLOCK));
        fx_distance_add(&total, &part);
    }
    return total;
}

double fx_distance_snr(const fx_distance *distance)
{
    if (!distance->unequal)
        return INFINITY;
    double snr = (double)(10 * log10l(distance->aa / distance->error_squares));
    return isnan(snr) ? -INFINITY : fmin(snr, FX_EXTREME_SNR);
}

double fx_distance_cosine(const fx_distance *distance)
{
    long double lengths = sqrtl(distance->aa) * sqrtl(distance->bb);
    if (!distance->unequal)
        return 1;
    return lengths > 0 ? fmax(-1, fmin((double)(distance->ab / lengths), 1)) : NAN;
}

/* Three standard deviations of the cosine between unrelated values. */
static double chance_cosine(uint64_t count)
{
    return 3 / sqrt((double)count);
}

fx_kinship fx_distance_kinship(const fx_distance *d, uint64_t count)
{
    if (d->bb == 0 || !isfinite(d->error_squares + d->aa + d->bb))
        return FX_KIN_UNKNOWN;
    long double gap = sqrtl(d->error_squares / FX_MIN(d->aa, d->bb));
    if (gap <= 1)
        return gap <= 0.1 ? FX_KIN_SAME : gap <= 0.75 ? FX_KIN_CLOSE : FX_KIN_NEAR;
    long double lengths = sqrtl(d->aa) * sqrtl(d->bb);
    if (d->ab > lengths / 2 || d->ab + chance_cosine(count) * lengths >= d->bb / 2)
        return FX_KIN_FAR;
    return d->aa < d->bb / 16 ? FX_KIN_SMALL : FX_KIN_LOST;
}

/* Runs that learn the same from two starts still get a cosine of a few hundredths. Only a positive
 * one can come of a common start, so that side has the benefit of the doubt. */
bool fx_distance_is_chance(const fx_distance *d, uint64_t count)
{
    double most = fmax(0.05, chance_cosine(count) * (d->ab > 0 ? 0.6 : 1));
    return fabsl(d->ab) <= most * sqrtl(d->aa * d->bb);
}
