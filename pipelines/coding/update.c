/* The arithmetic between a chunk and its base. float64 keeps its precision throughout. */
#include "pipelines/coding/update.h"

#include <float.h>
#include <math.h>

#include "core/model/cast.h"
#include "pipelines/coding/delicate.h"

float fx_largest_value(fx_dtype dtype)
{
    return dtype == FX_F16 ? 0x1.ffcp15F : dtype == FX_BF16 ? 0x1.fep127F : FLT_MAX;
}

/* A float64 too small for a float must not pass for zero. */
static float narrow(double value)
{
    return value != 0 && fabs(value) < FLT_MIN ? NAN : (float)value;
}

const float *fx_as_floats(const void *values, fx_dtype dtype, size_t count, fx_scratch *scratch)
{
    if (dtype == FX_F32)
        return values;
    float *floats = fx_scratch_push(scratch, count * sizeof *floats);
    if (floats && dtype != FX_F64)
        fx_cast(floats, FX_F32, values, dtype, count);
    for (size_t i = 0; floats && dtype == FX_F64 && i < count; i++)
        floats[i] = narrow(((const double *)values)[i]);
    return floats;
}

/* The loops below go through whole runs of this length, which the compiler turns into vectors. */
enum { RUN = 16 };

/* From `threshold` on a value stays exact, but at no cost where it is as in the base. */
static inline float change_of(float value, float base, float threshold, float unchanged)
{
    float change = value - base;
    bool is_ordinary = (fabsf(value) < threshold) & (fabsf(base) < threshold);
    return is_ordinary ? change : value == base ? unchanged : NAN;
}

static void subtract(float *restrict changes, const float *restrict values,
                     const float *restrict base, size_t count, float threshold, float unchanged)
{
    size_t done = 0;
    for (; done + RUN <= count; done += RUN)
        for (size_t i = 0; i < RUN; i++)
            changes[done + i] = change_of(values[done + i], base[done + i], threshold, unchanged);
    for (; done < count; done++)
        changes[done] = change_of(values[done], base[done], threshold, unchanged);
}

static void subtract_doubles(float *changes, const fx_update *update)
{
    const double *values = update->values, *base = update->base;
    for (size_t i = 0; i < update->count; i++)
        if (!isnan(changes[i]) && values[i] != base[i])
            changes[i] = fabs(values[i]) < FLT_MAX ? narrow(values[i] - base[i]) : NAN;
}

/* Extremes are sought among the values. An update may well be a few large changes among small ones.
 */
static bool take_base(float *changes, const fx_update *update, const float *floats, bool dithered,
                      fx_scratch *scratch)
{
    fx_scratch_level mark = fx_scratch_mark(scratch);
    const float *base = fx_as_floats(update->base, update->dtype, update->count, scratch);
    if (!base)
        return false;
    float could_overflow = fx_largest_value(update->dtype) / 2;
    float threshold = fminf(fminf(fx_extreme_threshold(floats, update->count),
                                  fx_extreme_threshold(base, update->count)),
                            could_overflow);
    /* Unequal doubles can make equal floats, so those are never taken to be unchanged. */
    subtract(changes, floats, base, update->count, threshold,
             dithered || update->dtype == FX_F64 ? NAN : 0);
    if (update->dtype == FX_F64)
        subtract_doubles(changes, update);
    fx_scratch_rewind(scratch, mark);
    return true;
}

const float *fx_update_floats(const fx_update *update, const float *floats, bool dithered,
                              fx_scratch *scratch)
{
    float threshold = update->base ? INFINITY : fx_extreme_threshold(floats, update->count);
    if (!update->base && !update->residual && isinf(threshold))
        return floats;
    float *changes = fx_scratch_push(scratch, update->count * sizeof *changes);
    if (!changes || (update->base && !take_base(changes, update, floats, dithered, scratch)))
        return NULL;
    for (size_t i = 0; !update->base && i < update->count; i++)
        changes[i] = fabsf(floats[i]) < threshold ? floats[i] : NAN;
    for (size_t i = 0; update->residual && i < update->count; i++)
        changes[i] += update->residual[i];
    return changes;
}

/* Without a change the base keeps its bits, as it does where the sum would not be finite. */
static inline float sum_of(float base, float change, float largest)
{
    float sum = base + change;
    return (change != 0) & (fabsf(sum) <= largest) ? sum : base;
}

static void add_floats(float *restrict sums, const float *restrict base,
                       const float *restrict changes, size_t count, float largest)
{
    size_t done = 0;
    for (; done + RUN <= count; done += RUN)
        for (size_t i = 0; i < RUN; i++)
            sums[done + i] = sum_of(base[done + i], changes[done + i], largest);
    for (; done < count; done++)
        sums[done] = sum_of(base[done], changes[done], largest);
}

void fx_add_to_base(void *values, const void *base, const float *changes, fx_dtype dtype,
                    size_t count)
{
    if (dtype == FX_F32) {
        add_floats(values, base, changes, count, FLT_MAX);
    } else if (dtype == FX_F64) {
        for (size_t i = 0; i < count; i++) {
            double old = ((const double *)base)[i], sum = old + changes[i];
            ((double *)values)[i] = changes[i] != 0 && isfinite(sum) ? sum : old;
        }
    } else {
        float wide[FX_BLOCK], sums[FX_BLOCK];
        fx_cast(wide, FX_F32, base, dtype, count);
        add_floats(sums, wide, changes, count, fx_largest_value(dtype));
        fx_cast(values, dtype, sums, FX_F32, count);
    }
}

void fx_add_loss(float *residual, const fx_update *update, const void *restored)
{
    double meant[FX_BLOCK], sent[FX_BLOCK];
    fx_blocks values = fx_blocks_over(update->values, update->dtype, update->count);
    fx_blocks others = fx_blocks_over(restored, update->dtype, update->count);
    for (size_t count; (count = fx_blocks_next(&values, meant)); residual += count) {
        fx_blocks_next(&others, sent);
        for (size_t i = 0; i < count; i++) {
            float loss = (float)(meant[i] - sent[i] + residual[i]);
            residual[i] = isfinite(loss) ? loss : 0;
        }
    }
}
