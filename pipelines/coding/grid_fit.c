/* Fits the quantizer's grid to a size or to an error. */
#include "pipelines/coding/grid_fit.h"

#include <float.h>
#include <math.h>

#include "core/model/cast.h"
#include "core/model/distance.h"
#include "pipelines/coding/size_target.h"
#include "pipelines/coding/step_search.h"
#include "pipelines/coding/trellis_search.h"

enum { CENTRE_SAMPLES = 31, SPREAD_SAMPLES = 2048 };

/* Gaussian values take this many bits when the step equals their spread. */
static const double gaussian_bits_at_spread = 3.02;
/* Where that suggests none at all, the tails still take some. */
static const double least_guessed_bits = 0.25;
/* With a step any further below the spread, or below the centre, indices would pass their limit. */
static const double finest_below_spread = 18 * FX_OCTAVE, finest_below_centre = 20 * FX_OCTAVE;
/* From this many bits a value, a shorter step for decoding gains next to nothing. */
static const double fine_grid_bits = 4;

/* From this many, a step is small beside the spread, even after a small tensor's overhead. */
static const double bits_to_ignore_offset = 3;

/* With more than this left over at the finest step, it is the float that falls short. */
static const double most_unspent_bits = 0.5;

/* Rounding up only from 0.6 saves more bits than it adds error, until few values are near zero. */
static const double widest_dead_zone = 0.1, dead_zone_fades_from = 2, dead_zone_ends_at = 6;

/* What a chunk's form takes besides its grid's dither, and what the dither adds. */
enum { HEADER_BYTES = 8, DITHER_BYTES = 4 };

/* Gives the symbols every context that may be of use at about `bits` a value. */
static void open_contexts(fx_quantized *q, float centre, double bits)
{
    q->symbols.layout.lanes = fx_lanes_worth(q->count, bits);
    fx_scales_fit(&q->scales, q->values, centre, bits);
    if (q->scales.saved_bits <= 8 * FX_CONTEXT_HEADER_BYTES)
        return;
    q->window = fx_widest_window(&q->scales);
    fx_assign_contexts(q->contexts, &q->scales, q->window);
    q->symbols.layout.contexts = q->contexts;
    q->symbols.layout.tables = q->window.size;
}

/* Keeps only the contexts that pay at the step that was chosen. */
static void settle_contexts(fx_quantized *q)
{
    fx_window part;
    if (!q->symbols.layout.contexts)
        return;
    fx_symbols_cost(q, &q->symbols, &part);
    fx_narrow_counts(&q->symbols, part);
    if (part.size == 1) {
        q->window = (fx_window){0};
        q->symbols.layout.contexts = NULL;
    } else if (part.size < q->window.size) {
        q->window = (fx_window){q->window.lowest + part.lowest, part.size};
        fx_assign_contexts(q->contexts, &q->scales, q->window);
    }
}

/* The i-th of CENTRE_SAMPLES. */
static float sample(const fx_quantized *q, size_t i)
{
    return q->values[fx_jittered(i * q->count / CENTRE_SAMPLES, q->count / CENTRE_SAMPLES)];
}

static void insert_sorted(float *sorted, size_t count, float value)
{
    for (; count && sorted[count - 1] > value; count--)
        sorted[count] = sorted[count - 1];
    sorted[count] = value;
}

/* Indices are coded relative to this. It is zero unless nearly all values lie to one side of zero,
 * as the scales of a normalisation layer do. */
static float find_centre(const fx_quantized *q)
{
    float sorted[CENTRE_SAMPLES];
    size_t count = 0;
    /* Values that will escape are no guide, and may be most of them: then the next one serves. */
    for (size_t i = 0, at = 0; i < CENTRE_SAMPLES && at < q->count; i++) {
        float value = sample(q, i);
        for (at = FX_MAX(at, i * q->count / CENTRE_SAMPLES); !isfinite(value) && at < q->count;
             at++)
            value = q->values[at];
        if (isfinite(value))
            insert_sorted(sorted, count++, value);
    }
    if (count == 0)
        return 0;
    float low = sorted[count / 8], high = sorted[count - 1 - count / 8], middle = sorted[count / 2];
    return (low > 0 || high < 0) && high - low < 2 * fabsf(middle) ? middle : 0;
}

/* The bits of the geometric mean distance from the centre, which no outlier can drag far. */
static double find_spread(const fx_quantized *q, float centre)
{
    uint64_t sum = 0, counted = 0;
    /* If the sample is all alike, only the whole chunk can show the few values that differ. */
    for (size_t stride = FX_MAX(q->count / SPREAD_SAMPLES, FX_MIN(q->count / 256 + 1, (size_t)8));;
         stride = 1) {
        for (size_t first = 0; first + stride <= q->count; first += stride) {
            float distance = fabsf(q->values[fx_jittered(first, stride)] - centre);
            bool counts = distance > 0 && distance <= FLT_MAX;
            sum += counts ? fx_float_bits(distance) : 0;
            counted += counts;
        }
        if (counted || stride == 1)
            return counted ? (double)sum / (double)counted : fx_float_bits(fabsf(centre));
    }
}

static float dead_zone_for(double bits)
{
    double share = (dead_zone_ends_at - bits) / (dead_zone_ends_at - dead_zone_fades_from);
    return (float)(widest_dead_zone * fmax(0, fmin(share, 1)));
}

static fx_step_search search_for(fx_size_target *target)
{
    const fx_quantized *q = target->q;
    double spread = find_spread(q, target->centre), centre = fx_float_bits(fabsf(target->centre));
    double least = fx_float_bits(fx_clamp_step(q, 0)),
           most = fx_float_bits(fx_clamp_step(q, INFINITY));
    double finest_useful = fmax(spread - finest_below_spread, centre - finest_below_centre);
    return (fx_step_search){
        .excess_at = fx_excess_at,
        .rough_excess_at = q->excerpt.count ? fx_rough_excess_at : NULL,
        .coder = target,
        .bits = target->bits,
        .guess = spread + (gaussian_bits_at_spread - target->bits) * FX_OCTAVE,
        .finest = fmin(fmax(finest_useful, least), most),
        .coarsest = most,
    };
}

/* A coarse grid can meet its size with the values gathered far from any level, so that the error
 * is many times their spread. The next step up that puts a level on the centre is then better. */
static void try_level_at_centre(fx_size_target *target)
{
    fx_quantized *q = target->q;
    float step = q->grid.step;
    double allowed_excess = fmax(fx_counted_excess(target), 0), error = fx_squared_error(q);
    double offset = fabs((double)target->centre), level = fmax(floor(offset / step), 1);
    if (fx_excess_at(target, fx_clamp_step(q, offset / level)) > allowed_excess ||
        fx_squared_error(q) >= error)
        fx_excess_at(target, step);
}

/* Rounding takes half of the step that was `searched`, and the dead zone. Restoring adds a pull,
 * and float arithmetic a little. A step that was shortened since moves high levels by any amount.
 */
static float worst_error(const fx_quantized *q, float searched)
{
    const fx_grid *grid = &q->grid;
    if (q->trellis || grid->step != searched || grid->centre != 0)
        return 0;
    float pull = fmaxf(fabsf(grid->pulls[0]), fabsf(grid->pulls[1]));
    return grid->step * (0.51F + grid->dead_zone + pull);
}

fx_fit fx_fit_size(fx_quantized *q, double bits, size_t overhead)
{
    fx_size_target target = {
        .q = q,
        .centre = find_centre(q),
        .bits = bits,
        .overhead_bits =
            8.0 * (double)(overhead + HEADER_BYTES + (q->grid.dithered ? DITHER_BYTES : 0)),
        .not_finite = SIZE_MAX,
    };
    if (!q->grid.dithered && target.centre == 0)
        q->grid.dead_zone = dead_zone_for(bits);
    open_contexts(q, target.centre, bits);
    fx_excerpt_take(&q->excerpt, q->values, q->symbols.layout.contexts);
    fx_step_search search = search_for(&target);
    fx_fit fit = {.bits_to_spare = !fx_step_search_run(&search)};
    fit.needs_exact = fit.bits_to_spare && target.centre != 0 &&
                      fx_excess_at(&target, q->grid.step) < -most_unspent_bits;
    if (target.centre != 0 && bits < bits_to_ignore_offset && !fit.bits_to_spare &&
        !q->grid.dithered)
        try_level_at_centre(&target);
    settle_contexts(q);
    if (q->tries_trellis && target.centre == 0 && !fit.bits_to_spare)
        fx_try_trellis(&target, search);
    fit.excess = fx_counted_excess(&target);
    float searched = q->grid.step;
    if (q->grid.dead_zone > 0)
        fx_fit_pulls(q);
    else if (bits < fine_grid_bits && !q->trellis && !q->grid.dithered && q->grid.centre == 0)
        fx_shorten_step(q);
    q->worst_error = worst_error(q, searched);
    return fit;
}

void fx_fit_nothing(fx_quantized *q)
{
    q->symbols.layout.lanes = 1;
    fx_quantize_at(q, fx_clamp_step(q, INFINITY), 0);
    fx_count_tokens(&q->symbols);
}

/* Decodes as a reader will, so the bound holds whatever the rounding did. */
static void escape_violations(fx_quantized *q, size_t first, size_t count, double max_error)
{
    double restored[FX_BLOCK];
    const uint8_t *original = q->stored + first * fx_dtype_size(q->dtype);
    fx_grid_restore(&q->grid, &q->lifts, q->indices + first, first, count, q->dtype, q->base,
                    restored);
    if (fx_distance_of(original, q->dtype, restored, q->dtype, count).max_error < max_error)
        return;
    for (size_t i = 0; i < count; i++) {
        long double error = fx_value_at(original, q->dtype, i) - fx_value_at(restored, q->dtype, i);
        if (!(fabsl(error) <= max_error)) {
            q->indices[first + i] = FX_ESCAPE;
            q->tokens[first + i] = FX_TOKEN_ESCAPE;
        }
    }
}

/* Returns the size in bits. */
static double bound_at(fx_quantized *q, double step, float centre, double max_error)
{
    fx_quantize_at(q, fx_clamp_step(q, step), centre);
    for (size_t first = 0; first < q->count; first += FX_BLOCK)
        escape_violations(q, first, FX_MIN(q->count - first, (size_t)FX_BLOCK), max_error);
    fx_count_tokens(&q->symbols);
    return fx_symbols_cost(q, &q->symbols, &(fx_window){0}).payload +
           fx_escape_bits(&q->symbols, q->dtype);
}

void fx_fit_error(fx_quantized *q, double aim, double max_error)
{
    /* A shade under the widest step, to leave room for rounding. Rounding to a 16-bit dtype can
     * take much more; at half the step it never passes the bound. */
    double wide = 1.998 * aim;
    float centre = find_centre(q);
    double octaves = (find_spread(q, centre) - fx_float_bits(fx_clamp_step(q, wide))) / FX_OCTAVE;
    open_contexts(q, centre, fmax(octaves + gaussian_bits_at_spread, least_guessed_bits));
    double size = bound_at(q, wide, centre, max_error);
    if (q->symbols.counts.of[FX_TOKEN_ESCAPE] > q->count / 32 &&
        bound_at(q, wide / 2, centre, max_error) > size)
        bound_at(q, wide, centre, max_error);
    settle_contexts(q);
}
