/* Fits the quantizer's grid to a size or to an error. */
#include "pipelines/coding/grid.h"

#include <float.h>
#include <math.h>

#include "core/measure/distance.h"
#include "core/model/cast.h"
#include "pipelines/coding/step_search.h"
#include "pipelines/coding/trellis.h"
#include "pipelines/coding/update.h"

enum { CENTRE_SAMPLES = 31, SPREAD_SAMPLES = 2048 };

/* Gaussian values take this many bits when the step equals their spread. */
static const double gaussian_bits_at_spread = 3.02;
/* Where that suggests none at all, the tails still take some. */
static const double least_guessed_bits = 0.25;
/* With a step any further below the spread, or below the centre, indices would pass their limit. */
static const double finest_below_spread = 18 * FX_OCTAVE, finest_below_centre = 20 * FX_OCTAVE;
/* A tiny tensor would spend everything on overhead. Past either of these it goes over its size. */
static const double max_overhead_share = 0.5, max_overhead_bits = 2;
/* From this many bits a value, a shorter step for decoding gains next to nothing. */
static const double fine_grid_bits = 4;

/* Heavy tails cost a typical value a bit or two. Beyond this it is worth a warning. */
static const double far_worse_bits = 3, decibels_per_bit = 6.02;
/* With more than this left over at the finest step, it is the float that falls short. */
static const double most_unspent_bits = 0.5;

/* Rounding up only from 0.6 saves more bits than it adds error, until few values are near zero. */
static const double widest_dead_zone = 0.1, dead_zone_fades_from = 2, dead_zone_ends_at = 6;

/* What a chunk's form takes besides its grid's dither, and what contexts add besides classes. */
enum { HEADER_BYTES = 8, DITHER_BYTES = 4, CONTEXT_HEADER_BYTES = 6 };

bool fx_quantized_prepare(fx_quantized *q, const fx_tensor *tensor, uint64_t chunk,
                          fx_scratch *scratch)
{
    size_t counts_size = FX_MAX_TABLES * sizeof(fx_token_counts), row = fx_row_length(tensor);
    fx_token_counts *counts = fx_scratch_push(scratch, counts_size + 2 * q->count);
    q->indices = fx_scratch_push(scratch, q->count * sizeof *q->indices);
    if (!counts || !q->indices)
        return false;
    q->tokens = (uint8_t *)counts + counts_size;
    q->contexts = q->tokens + q->count;
    q->symbols = (fx_symbols){
        .tokens = q->tokens, .indices = q->indices, .count = q->count, .counts_in = counts};
    return !q->modelled ||
           (fx_excerpt_init(&q->excerpt, q->count, scratch) &&
            fx_scales_init(&q->scales, q->count, row, chunk * FX_CHUNK_VALUES % row, scratch));
}

/* Gives the symbols every context that may be of use at about `bits` a value. */
static void open_contexts(fx_quantized *q, float centre, double bits)
{
    if (!q->modelled)
        return;
    q->symbols.layout.lanes = fx_lanes_worth(q->count, bits);
    fx_scales_fit(&q->scales, q->values, centre, bits);
    if (q->scales.saved_bits <= 8 * CONTEXT_HEADER_BYTES)
        return;
    q->window = fx_widest_window(&q->scales);
    fx_assign_contexts(q->contexts, &q->scales, q->window);
    q->symbols.layout.contexts = q->contexts;
    q->symbols.layout.tables = q->window.size;
}

static fx_entropy_cost cost_of(const fx_quantized *q, const fx_symbols *symbols, fx_window *part)
{
    if (!symbols->layout.contexts)
        return fx_entropy_estimate(symbols);
    /* Contexts pay for themselves, so none of their cost may be excused as overhead. */
    fx_entropy_cost cost =
        fx_cheapest_window(symbols, q->scales.stored_bits + 8 * CONTEXT_HEADER_BYTES, part);
    double overhead = fx_entropy_estimate(symbols).overhead;
    return (fx_entropy_cost){cost.payload + cost.overhead - overhead, overhead};
}

/* Keeps only the contexts that pay at the step that was chosen. */
static void settle_contexts(fx_quantized *q)
{
    fx_window part;
    if (!q->symbols.layout.contexts)
        return;
    cost_of(q, &q->symbols, &part);
    fx_narrow_counts(&q->symbols, part);
    if (part.size == 1) {
        q->symbols.layout.contexts = NULL;
    } else if (part.size < q->window.size) {
        q->window = (fx_window){q->window.lowest + part.lowest, part.size};
        fx_assign_contexts(q->contexts, &q->scales, q->window);
    }
}

/* Jittered, so as not to follow a column of a matrix. */
static float sample(const fx_quantized *q, size_t first, size_t stride)
{
    return q->values[first + ((uint64_t)fx_random_at(0, first) * stride >> 32)];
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
        float value = sample(q, i * q->count / CENTRE_SAMPLES, q->count / CENTRE_SAMPLES);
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
            float distance = fabsf(sample(q, first, stride) - centre);
            bool counts = distance > 0 && distance <= FLT_MAX;
            sum += counts ? fx_float_bits(distance) : 0;
            counted += counts;
        }
        if (counted || stride == 1)
            return counted ? (double)sum / (double)counted : fx_float_bits(fabsf(centre));
    }
}

/* The step and its inverse must both be normal numbers. */
static float clamp_step(const fx_quantized *q, double step)
{
    return (float)fmax(0x1p-126, fmin(step, (double)fx_largest_value(q->dtype) / 8));
}

static void set_grid(fx_quantized *q, float step, float centre)
{
    double reach = (double)step * FX_INDEX_LIMIT / 2;
    q->grid.step = step;
    /* Rounding up must not overflow the dtype. */
    double overshoot = (double)step * (q->grid.trellis ? 3 : 1);
    q->grid.limit =
        (float)fmin(reach, (double)fx_largest_value(q->dtype) * (1 - 0x1p-20) - overshoot);
    q->grid.centre = fabsf(centre) < reach / 2 ? (int32_t)lrintf(centre / step) : 0;
}

static void quantize_at(fx_quantized *q, float step, float centre)
{
    set_grid(q, step, centre);
    fx_kernel()->quantize(&q->grid, q->values, 0, q->count, q->indices, q->tokens);
}

typedef struct {
    fx_quantized *q;
    float centre;
    double bits, overhead_bits;
    size_t not_finite; /* SIZE_MAX until it is needed. */
} size_target;

static size_t count_not_finite(size_target *target)
{
    if (target->not_finite == SIZE_MAX) {
        const fx_quantized *q = target->q;
        target->not_finite = 0;
        for (size_t i = 0; i < q->count; i++)
            target->not_finite += isfinite(q->values[i]) ? 0 : 1;
    }
    return target->not_finite;
}

static double escape_bits(const fx_symbols *symbols, fx_dtype dtype)
{
    return 8.0 * (double)fx_dtype_size(dtype) * symbols->counts.of[FX_TOKEN_ESCAPE];
}

/* `room` takes the counts of the contexts. */
static fx_symbols without_escapes(fx_symbols symbols, size_t count, fx_token_counts *room)
{
    symbols.counts.of[FX_TOKEN_ESCAPE] -= (uint32_t)count;
    if (count == 0 || !symbols.layout.contexts)
        return symbols;
    symbols.counts_in = memcpy(room, symbols.counts_in, symbols.layout.tables * sizeof *room);
    for (size_t k = 0; k < symbols.layout.tables; k++) {
        size_t taken = FX_MIN(count, room[k].of[FX_TOKEN_ESCAPE]);
        room[k].of[FX_TOKEN_ESCAPE] -= (uint32_t)taken;
        count -= taken;
    }
    return symbols;
}

/* By how many bits a value the symbols, as they were last counted, are too large. */
static double counted_excess(size_target *target)
{
    const fx_quantized *q = target->q;
    /* NaN and infinities are not quantized, so the other values pay neither for them nor for their
     * share of the overhead. */
    size_t escapes = q->symbols.counts.of[FX_TOKEN_ESCAPE];
    size_t exempt = escapes ? FX_MIN(count_not_finite(target), escapes) : 0;
    fx_token_counts room[FX_MAX_TABLES];
    fx_symbols charged = without_escapes(q->symbols, exempt, room);
    double count = (double)FX_MAX(q->count - exempt, (size_t)1);

    fx_entropy_cost cost = cost_of(q, &charged, &(fx_window){0});
    double payload = (cost.payload + escape_bits(&charged, q->dtype)) / count;
    double overhead = (cost.overhead + target->overhead_bits) / (double)q->count;
    double most_overhead = fmin(max_overhead_share * target->bits, max_overhead_bits);
    return payload + fmin(overhead, most_overhead) - target->bits;
}

static double excess_at(void *coder, float step)
{
    size_target *target = coder;
    quantize_at(target->q, step, target->centre);
    fx_count_tokens(&target->q->symbols);
    return counted_excess(target);
}

static double rough_excess_at(void *coder, float step)
{
    size_target *target = coder;
    set_grid(target->q, step, target->centre);
    double unseen = fx_excerpt_count(&target->q->excerpt, &target->q->grid, &target->q->symbols);
    return counted_excess(target) + unseen;
}

/* In a wide cell most values lie on the side nearer zero, so decoding with a shorter step is
 * closer. This least-squares step gains 1.2 dB at one bit. */
static void shorten_step(fx_quantized *q)
{
    enum { RUN = 16, ENOUGH = 8192 }; /* So many values give it to a thousandth. */
    const uint32_t *of = q->symbols.counts.of;
    size_t stride = (q->count - of[0] - of[FX_TOKEN_ESCAPE]) / ENOUGH | 1;
    double along = 0, squares = 0;
    for (size_t first = 0; first < q->count; first += RUN * stride) {
        for (size_t i = first; i < FX_MIN(first + RUN, q->count); i++) {
            if (q->indices[i] != FX_ESCAPE) {
                along += (double)q->values[i] * q->indices[i];
                squares += (double)q->indices[i] * q->indices[i];
            }
        }
    }
    if (squares > 0)
        q->grid.step = clamp_step(q, fmin(along / squares, q->grid.step));
}

/* The better way, where the form allows it: each level is restored to the mean of its values. */
static void fit_pulls(fx_quantized *q, const int32_t *levels)
{
    enum { RUN = 8, ENOUGH = 2048 }; /* So many values give a mean to a hundredth of a step. */
    const uint32_t *of = q->symbols.counts.of;
    size_t nonzero = q->count - of[0] - of[FX_TOKEN_ESCAPE], stride = nonzero / ENOUGH | 1;
    double sums[2] = {0}, counts[2] = {0}, inverse = 1 / (double)q->grid.step;
    for (size_t first = 0; first < q->count; first += RUN * stride) {
        size_t end = FX_MIN(first + RUN, q->count);
        if (end - first == RUN && fx_load(q->tokens + first, RUN) == 0)
            continue;
        for (size_t i = first; i < end; i++) {
            uint32_t magnitude = fx_magnitude_of(levels[i]);
            if (q->tokens[i] > FX_TOKEN_ESCAPE) {
                sums[magnitude > 1] += magnitude - fabsf(q->values[i]) * inverse;
                counts[magnitude > 1]++;
            }
        }
    }
    /* For a single level, the step alone can say it, and exactly. */
    if (!q->grid.trellis && counts[0] > 0 && of[fx_token_of(1)] + of[fx_token_of(-1)] == nonzero) {
        q->grid.step = clamp_step(q, q->grid.step * (1 - sums[0] / counts[0]));
        return;
    }
    for (size_t i = 0; i < FX_COUNT(sums); i++) {
        double parts = counts[i] > 0 ? rint(sums[i] / counts[i] * FX_PULL_PARTS) : 0;
        q->grid.pulls[i] =
            (float)fmax(-0.5, fmin(parts / FX_PULL_PARTS, 0.5 - 1.0 / FX_PULL_PARTS));
    }
}

static float dead_zone_for(double bits)
{
    double share = (dead_zone_ends_at - bits) / (dead_zone_ends_at - dead_zone_fades_from);
    return (float)(widest_dead_zone * fmax(0, fmin(share, 1)));
}

static fx_step_search search_for(size_target *target)
{
    const fx_quantized *q = target->q;
    double spread = find_spread(q, target->centre), centre = fx_float_bits(fabsf(target->centre));
    double least = fx_float_bits(clamp_step(q, 0)), most = fx_float_bits(clamp_step(q, INFINITY));
    double finest_useful = fmax(spread - finest_below_spread, centre - finest_below_centre);
    return (fx_step_search){
        .excess_at = excess_at,
        .rough_excess_at = q->excerpt.count ? rough_excess_at : NULL,
        .coder = target,
        .bits = target->bits,
        .guess = spread + (gaussian_bits_at_spread - target->bits) * FX_OCTAVE,
        .finest = fmin(fmax(finest_useful, least), most),
        .coarsest = most,
    };
}

/* Judges by the median distance from the centre: a sum of squares would see only the large values.
 */
static double find_shortfall(const fx_quantized *q, const size_target *target)
{
    float sorted[CENTRE_SAMPLES];
    size_t count = 0;
    for (size_t i = 0; i < CENTRE_SAMPLES; i++) {
        float value = sample(q, i * q->count / CENTRE_SAMPLES, q->count / CENTRE_SAMPLES);
        if (isfinite(value) && value != target->centre)
            insert_sorted(sorted, count++, fabsf(value - target->centre));
    }
    if (count < CENTRE_SAMPLES / 4)
        return 0;
    double octaves_below =
        ((double)fx_float_bits(sorted[count / 2]) - fx_float_bits(q->grid.step)) / FX_OCTAVE;
    double delivered = fmax(octaves_below + gaussian_bits_at_spread, 0);
    double overhead = fmin(target->overhead_bits / (double)q->count, max_overhead_bits);
    double missing = target->bits - overhead - delivered;
    return missing > far_worse_bits ? decibels_per_bit * missing : 0;
}

typedef struct {
    size_target *target;
    fx_prices prices;
    int trials;
    double excess;
} trellis_search;

static double trellis_excess_at(void *coder, float step)
{
    trellis_search *t = coder;
    fx_quantized *q = t->target->q;
    /* The prices settle at once, and must then hold still for the search to close in. */
    if (t->trials++ < 2)
        fx_trellis_price(&t->prices, &q->symbols);
    set_grid(q, step, 0);
    fx_trellis_quantize(&q->grid, &t->prices, q->symbols.layout.contexts, q->values, q->count,
                        q->indices, q->tokens);
    fx_count_tokens(&q->symbols);
    return t->excess = counted_excess(t->target);
}

static double squared_error(const fx_quantized *q, const int32_t *levels)
{
    enum { RUN = 256, ENOUGH = 32768 };
    double sum = 0;
    for (size_t first = 0; first < q->count; first += RUN * (q->count / ENOUGH | 1)) {
        float restored[RUN];
        size_t count = FX_MIN(q->count - first, (size_t)RUN);
        fx_kernel()->dequantize(&q->grid, levels + first, first, count, restored);
        for (size_t i = 0; i < count; i++) {
            double error = (double)q->values[first + i] - restored[i];
            sum += q->tokens[first + i] == FX_TOKEN_ESCAPE ? 0 : error * error;
        }
    }
    return sum;
}

/* A state has every second level, so the step is about half of a plain grid's. Fitted to Gaussians.
 */
static float trellis_step_share(double bits)
{
    return bits < 1 ? 0.5F : (float)fmin(0.49 + 0.52 / (bits * bits), 0.62);
}

/* Starts from the plain grid that meets the size, and goes back to it if that was better, as it is
 * for values of a few levels. */
static void try_trellis(size_target *target, fx_step_search search)
{
    fx_quantized *q = target->q;
    fx_grid plain = q->grid;
    fit_pulls(q, q->indices);
    double plain_error = squared_error(q, q->indices), plain_excess = counted_excess(target);

    trellis_search t = {.target = target};
    search.excess_at = trellis_excess_at;
    search.rough_excess_at = NULL;
    search.coder = &t;
    search.guess = fx_float_bits(plain.step * trellis_step_share(target->bits));
    q->grid = (fx_grid){.trellis = true};
    fx_step_search_run(&search);
    fx_trellis_levels(&(fx_trellis_states){0}, q->indices, q->count, q->levels);
    fit_pulls(q, q->levels);
    if (t.excess <= fmax(plain_excess, 0) && squared_error(q, q->levels) < plain_error)
        return;
    q->grid = plain;
    excess_at(target, plain.step);
}

fx_fit fx_fit_size(fx_quantized *q, double bits, size_t overhead)
{
    size_target target = {
        .q = q,
        .centre = find_centre(q),
        .bits = bits,
        .overhead_bits =
            8.0 * (double)(overhead + HEADER_BYTES + (q->grid.dithered ? DITHER_BYTES : 0)),
        .not_finite = SIZE_MAX,
    };
    if (q->modelled && !q->grid.dithered && target.centre == 0)
        q->grid.dead_zone = dead_zone_for(bits);
    open_contexts(q, target.centre, bits);
    fx_excerpt_take(&q->excerpt, q->values, q->symbols.layout.contexts);
    fx_step_search search = search_for(&target);
    fx_fit fit = {.bits_to_spare = !fx_step_search_run(&search)};
    fit.too_narrow = fit.bits_to_spare && target.centre != 0 &&
                     excess_at(&target, q->grid.step) < -most_unspent_bits;
    fit.shortfall = fit.bits_to_spare ? 0 : find_shortfall(q, &target);
    if (q->levels && target.centre == 0 && !fit.bits_to_spare)
        try_trellis(&target, search);
    settle_contexts(q);
    if (q->grid.dead_zone > 0)
        fit_pulls(q, q->indices);
    else if (bits < fine_grid_bits && !q->grid.trellis && !q->grid.dithered && q->grid.centre == 0)
        shorten_step(q);
    return fit;
}

void fx_grid_restore(const fx_grid *grid, const int32_t *indices, size_t first, size_t count,
                     fx_dtype dtype, const void *base, void *values)
{
    fx_trellis_states states = {0};
    for (size_t done = 0; done < count; done += FX_BLOCK) {
        float block[FX_BLOCK];
        int32_t levels[FX_BLOCK];
        size_t part = FX_MIN(count - done, (size_t)FX_BLOCK);
        void *to = (uint8_t *)values + done * fx_dtype_size(dtype);
        if (grid->trellis)
            fx_trellis_levels(&states, indices + done, part, levels);
        fx_kernel()->dequantize(grid, grid->trellis ? levels : indices + done, first + done, part,
                                dtype == FX_F32 && !base ? to : block);
        if (base)
            fx_add_to_base(to, (const uint8_t *)base + (first + done) * fx_dtype_size(dtype), block,
                           dtype, part);
        else if (dtype != FX_F32)
            fx_cast(to, dtype, block, FX_F32, part);
    }
}

/* Decodes as a reader will, so the bound holds whatever the rounding did. */
static void escape_violations(fx_quantized *q, size_t first, size_t count, double max_error)
{
    double restored[FX_BLOCK];
    const uint8_t *original = q->stored + first * fx_dtype_size(q->dtype);
    fx_grid_restore(&q->grid, q->indices + first, first, count, q->dtype, q->base, restored);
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
    quantize_at(q, clamp_step(q, step), centre);
    for (size_t first = 0; first < q->count; first += FX_BLOCK)
        escape_violations(q, first, FX_MIN(q->count - first, (size_t)FX_BLOCK), max_error);
    fx_count_tokens(&q->symbols);
    return cost_of(q, &q->symbols, &(fx_window){0}).payload + escape_bits(&q->symbols, q->dtype);
}

void fx_fit_error(fx_quantized *q, double aim, double max_error)
{
    /* A shade under the widest step, to leave room for rounding. Rounding to a 16-bit dtype can
     * take much more; at half the step it never passes the bound. */
    double wide = 1.998 * aim;
    float centre = find_centre(q);
    if (q->modelled) {
        double octaves = (find_spread(q, centre) - fx_float_bits(clamp_step(q, wide))) / FX_OCTAVE;
        open_contexts(q, centre, fmax(octaves + gaussian_bits_at_spread, least_guessed_bits));
    }
    double size = bound_at(q, wide, centre, max_error);
    if (q->symbols.counts.of[FX_TOKEN_ESCAPE] > q->count / 32 &&
        bound_at(q, wide / 2, centre, max_error) > size)
        bound_at(q, wide, centre, max_error);
    settle_contexts(q);
}
