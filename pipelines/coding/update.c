/* The arithmetic between a chunk and its base. float64 keeps its precision throughout. */
#include "pipelines/coding/update.h"

#include <float.h>
#include <math.h>

#include "core/kernels/kernels.h"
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

/* Nearly every chunk is free of extremes, which the subtraction itself can show. */
static bool subtract_ordinary(float *changes, const float *values, const float *base, size_t count,
                              float could_overflow)
{
    uint32_t peak = fx_kernel()->subtract(changes, values, base, count);
    return peak < fx_float_bits(could_overflow) && peak < fx_ordinary_peak(values, count) &&
           peak < fx_ordinary_peak(base, count);
}

/* A mask works by its size. What moves by less is a weight, even if dust lies far below it. */
static const float least_mask = 1;
enum { MASK_TO_ORDINARY = 8 };

/* What stands apart in the base is a mask only if it also stands above the ordinary new values. */
static float mask_threshold(const float *values, const float *base, size_t count)
{
    float own = fx_extreme_threshold(values, count), old = fx_extreme_threshold(base, count);
    float ordinary = 0;
    for (size_t i = 0; old < own && i < count; i++)
        if (fabsf(values[i]) < own && fabsf(base[i]) < old)
            ordinary = fmaxf(ordinary, fabsf(values[i]));
    return fmaxf(fminf(own, ordinary < old ? old : MASK_TO_ORDINARY * ordinary), least_mask);
}

/* A mask stays exact, but at no cost where it is as in the base. Masks are sought among the values,
 * since an update may well be a few large changes among small ones. But an outlier that moves as
 * little as a weight does is a weight. */
static void mark_extremes(float *changes, const float *values, const float *base, size_t count,
                          float could_overflow, float unchanged)
{
    float threshold = fminf(mask_threshold(values, base, count), could_overflow);
    for (size_t i = 0; i < count; i++) {
        if (fabsf(values[i]) < threshold && fabsf(base[i]) < threshold)
            continue;
        if (values[i] == base[i])
            changes[i] = unchanged;
        else if (!(fabsf(changes[i]) < least_mask && fabsf(values[i]) < could_overflow))
            changes[i] = NAN;
    }
}

static void subtract_doubles(float *changes, const fx_update *update)
{
    const double *values = update->values, *base = update->base;
    for (size_t i = 0; i < update->count; i++)
        if (!isnan(changes[i]) && values[i] != base[i])
            changes[i] = fabs(values[i]) < FLT_MAX ? narrow(values[i] - base[i]) : NAN;
}

static bool take_base(float *changes, const fx_update *update, const float *floats, bool dithered,
                      fx_scratch *scratch)
{
    fx_scratch_level mark = fx_scratch_mark(scratch);
    const float *base = fx_as_floats(update->base, update->dtype, update->count, scratch);
    if (!base)
        return false;
    float could_overflow = fx_largest_value(update->dtype) / 2;
    /* Unequal doubles can make equal floats, so those are never taken to be unchanged. */
    float unchanged = dithered || update->dtype == FX_F64 ? NAN : 0;
    if (!subtract_ordinary(changes, floats, base, update->count, could_overflow))
        mark_extremes(changes, floats, base, update->count, could_overflow, unchanged);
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
    if (update->residual)
        fx_kernel()->add_changes(changes, changes, update->residual, INFINITY, update->count);
    return changes;
}

const float *fx_spare_small_values(const float *changes, const float *floats, size_t count,
                                   fx_scratch *scratch)
{
    float *spared = fx_scratch_push(scratch, count * sizeof *spared);
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += isfinite(changes[i]) ? (double)changes[i] * changes[i] : 0;
    float usual = (float)sqrt(squares / (double)count);
    for (size_t i = 0; spared && i < count; i++) {
        bool is_at_risk = changes[i] != 0 && fx_is_near_zero(floats[i], changes[i], usual);
        spared[i] = is_at_risk ? NAN : changes[i];
    }
    return spared;
}

void fx_add_to_base(void *values, const void *base, const float *changes, fx_dtype dtype,
                    size_t count)
{
    if (dtype == FX_F32) {
        fx_kernel()->add_changes(values, base, changes, FLT_MAX, count);
    } else if (dtype == FX_F64) {
        for (size_t i = 0; i < count; i++) {
            double old = ((const double *)base)[i], sum = old + changes[i];
            ((double *)values)[i] = changes[i] != 0 && isfinite(sum) ? sum : old;
        }
    } else {
        float wide[FX_BLOCK], sums[FX_BLOCK];
        fx_cast(wide, FX_F32, base, dtype, count);
        fx_kernel()->add_changes(sums, wide, changes, fx_largest_value(dtype), count);
        fx_cast(values, dtype, sums, FX_F32, count);
    }
}

void fx_add_loss(float *residual, const fx_update *update, const void *restored)
{
    const fx_kernels *kernel = fx_kernel();
    double loss[FX_BLOCK], term[FX_BLOCK];
    fx_blocks meant = fx_blocks_over(update->values, update->dtype, update->count);
    fx_blocks sent = fx_blocks_over(restored, update->dtype, update->count);
    for (size_t count; (count = fx_blocks_next(&meant, loss)); residual += count) {
        fx_blocks_next(&sent, term);
        kernel->add_scaled(loss, term, -1, count);
        kernel->f32_to_f64(term, residual, count);
        kernel->add_scaled(loss, term, 1, count);
        kernel->f64_to_f32(residual, loss, count);
        if (kernel->peak(residual, count) >= fx_float_bits(INFINITY))
            for (size_t i = 0; i < count; i++)
                residual[i] = isfinite(residual[i]) ? residual[i] : 0;
    }
}
