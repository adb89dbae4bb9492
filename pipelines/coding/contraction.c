/* Where the grid of an update fails, fits one to stand-ins for its values. */
#include "pipelines/coding/contraction.h"

#include <math.h>

#include "core/model/cast.h"
#include "core/model/distance.h"

/* A fit that misses its size by this share has met a cliff. */
static const double most_miss = 0.05;
/* The last value of a tilted chunk shrinks by such a share. The steep tilt picks worse values, but
 * leaves no cliff at which the search for a step could miss much of the size. */
static const float gentle_tilt = 0.25F, steep_tilt = 0.75F;

/* What the reader will have, less the base: a narrow dtype rounds a change once more. */
static void restore_changes(const fx_quantized *q, size_t first, size_t count, float *changes)
{
    const int32_t *levels = q->levels + first;
    if (fx_dtype_size(q->dtype) >= sizeof(float) || !q->base) {
        fx_grid_restore(&q->grid, &q->lifts, levels, first, count, FX_F32, NULL, changes);
        return;
    }
    float wide[FX_BLOCK];
    fx_grid_restore(&q->grid, &q->lifts, levels, first, count, q->dtype, q->base, wide);
    fx_cast(changes, FX_F32, wide, q->dtype, count);
    fx_cast(wide, FX_F32, (const uint16_t *)q->base + first, q->dtype, count);
    fx_kernel()->subtract(changes, changes, wide, count);
}

/* The update is the first side. Escapes are exact whatever the grid, and count on neither. */
static fx_distance distance_left(const fx_quantized *q)
{
    fx_distance total = {0};
    for (size_t first = 0; first < q->count; first += FX_BLOCK) {
        float changes[FX_BLOCK], finite[FX_BLOCK];
        size_t count = FX_MIN(q->count - first, (size_t)FX_BLOCK);
        const float *meant = q->values + first;
        restore_changes(q, first, count, changes);
        if (q->symbols.counts.of[FX_TOKEN_ESCAPE]) {
            for (size_t i = 0; i < count; i++) {
                finite[i] = isfinite(meant[i]) ? meant[i] : 0;
                changes[i] = q->indices[first + i] == FX_ESCAPE ? finite[i] : changes[i];
            }
            meant = finite;
        }
        fx_distance part = fx_distance_of(meant, FX_F32, changes, FX_F32, count);
        fx_distance_add(&total, &part);
    }
    return total;
}

/* Of the values that are neither zero nor escapes. */
static float mean_of(const float *values, size_t count)
{
    double sum = 0;
    size_t terms = 0;
    for (size_t i = 0; i < count; i++) {
        bool counts = isfinite(values[i]) && values[i] != 0;
        sum += counts ? values[i] : 0;
        terms += counts;
    }
    return terms ? (float)(sum / (double)terms) : 0;
}

typedef struct {
    fx_quantized *q, unfitted;
    fx_terms terms;
    fx_fit *fit;
    float *stand_ins;
} refit;

static void fit_stand_ins(const refit *r)
{
    *r->q = r->unfitted;
    r->q->values = r->stand_ins;
    r->fit->excess = fx_fit_size(r->q, r->terms.bits, r->terms.overhead).excess;
    r->q->values = r->unfitted.values;
}

/* Values of one size pass a threshold all together or not at all. Signs are like that, and
 * bfloat16's changes, and any residual once its peaks are gone. A tilt lets the earlier ones pass
 * first. The others grow in the residual, and so have their turn. */
static void fit_tilted(const refit *r, float steepest)
{
    fx_quantized *q = r->q;
    float centre = (float)q->grid.centre * q->grid.step, each = 1 / (float)q->count;
    for (size_t i = 0; i < q->count; i++) {
        float value = q->values[i], tilt = steepest * sqrtf((float)i * each);
        r->stand_ins[i] = value == 0 ? 0 : value - tilt * (value - centre);
    }
    fit_stand_ins(r);
    if (q->grid.dead_zone > 0 || q->trellis)
        fx_fit_pulls(q);
}

/* Sends one change for all. Zero stays zero. */
static void fit_flat(const refit *r, float change)
{
    const float *values = r->unfitted.values;
    for (size_t i = 0; i < r->q->count; i++)
        r->stand_ins[i] = isfinite(values[i]) && values[i] != 0 ? change : values[i];
    fit_stand_ins(r);
}

/* A coarse grid has no level near the mean, which then would never be sent. */
static bool mean_may_win(const fx_quantized *q, fx_distance left)
{
    enum { SAMPLES = 256 };
    float some[SAMPLES];
    size_t count = FX_MIN(q->count, (size_t)SAMPLES), stride = q->count / count;
    for (size_t i = 0; i < count; i++)
        some[i] = q->values[fx_jittered(i * stride, stride)];
    double mean = mean_of(some, count);
    return mean * mean * (double)q->count > left.aa - left.error_squares;
}

static void try_mean(const refit *r, fx_distance *left)
{
    const fx_quantized *q = r->q;
    double mean = mean_of(q->values, q->count);
    size_t sent = 0;
    for (size_t i = 0; i < q->count; i++)
        sent += isfinite(q->values[i]) && q->values[i] != 0;
    /* Marking the zeros among them must take no more than the bits allow. */
    bool is_dense = (double)(q->count - sent) <= r->terms.bits * (double)q->count / 16;
    if (is_dense && mean * mean * (double)sent > left->aa - left->error_squares) {
        fit_flat(r, (float)mean);
        *left = distance_left(q);
    }
}

bool fx_fit_contraction(fx_quantized *q, fx_terms terms, fx_fit *fit, fx_scratch *scratch)
{
    refit r = {q, *q, terms, fit, NULL};
    if (!fx_fit_promise(q, terms, fit, scratch))
        return false;
    /* A promise is a contraction already. Without a residual, a dither's noise is as intended. */
    if (terms.promised_bits > fx_bits_without_promise || fit->needs_exact ||
        (q->grid.dithered && !terms.has_residual))
        return true;
    r.stand_ins = fx_scratch_push(scratch, q->count * sizeof *r.stand_ins);
    if (!r.stand_ins)
        return false;
    r.unfitted.grid.dithered = false;

    fx_distance left = distance_left(q);
    bool gains = left.error_squares < left.aa;
    bool misses = !fit->bits_to_spare && fabs(fit->excess) > most_miss * terms.bits;
    /* A tilt adds an error of its own, of up to this. */
    bool is_coarse = left.error_squares > gentle_tilt * gentle_tilt * left.aa;
    if (left.aa > 0 && (!gains || (misses && (is_coarse || fit->excess > 0)))) {
        fit_tilted(&r, gentle_tilt);
        if (is_coarse && fit->excess < -terms.bits / 4)
            fit_tilted(&r, steep_tilt);
        left = distance_left(q);
    }
    if (mean_may_win(q, left))
        try_mean(&r, &left);
    if (left.error_squares > left.aa)
        fit_flat(&r, 0);
    return true;
}
