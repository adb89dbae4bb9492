/* Tells buffers from weights by their values, and sums a model's distance without them. */
#include "core/measure/fidelity.h"

#include <math.h>
#include <stdlib.h>

#include "core/model/cast.h"

/* Masks start at -1e4, and weights stay far below this. */
static const double large_value = 1000;
/* Eight times the magnitude. Layers differ by less; norm scales and variances often by more. */
static const double dwarfing_power = 64;
/* The share of the values that are no larger than the typical one. In an update, most values may be
 * those of an embedding that has hardly moved, and the layers that were trained are no buffers. */
static const double typical_rank = 0.5, typical_rank_in_update = 0.9;

static void add_band(fx_band *total, const fx_band *part)
{
    fx_distance_add(&total->distance, &part->distance);
    total->count += part->count;
}

void fx_fidelity_add(fx_fidelity *total, const fx_fidelity *part)
{
    if (part->large.count > 0 &&
        (total->large.count == 0 || part->least_large < total->least_large))
        total->least_large = part->least_large;
    add_band(&total->small, &part->small);
    add_band(&total->large, &part->large);
    total->has_fractions |= part->has_fractions;
    total->has_negatives |= part->has_negatives;
    total->is_update |= part->is_update;
    total->is_no_weight |= part->is_no_weight;
}

static bool is_large(double value)
{
    return fabs(value) >= large_value && isfinite(value);
}

static fx_band band_of(fx_blocks a, fx_blocks b)
{
    return (fx_band){fx_distance_of(a.next, a.dtype, b.next, b.dtype, a.left), (double)a.left};
}

/* Measures each run of values that fall in one band. */
static void add_runs(fx_fidelity *total, fx_blocks a, fx_blocks b)
{
    double x[FX_BLOCK];
    size_t count = a.left;
    fx_cast(x, FX_F64, a.next, a.dtype, count);
    for (size_t start = 0, end = 0; start < count; start = end) {
        bool large = is_large(x[start]);
        fx_fidelity run = {.least_large = INFINITY};
        for (; end < count && is_large(x[end]) == large; end++) {
            run.least_large = FX_MIN(run.least_large, fabs(x[end]));
            run.has_fractions = run.has_fractions || (!large && x[end] > floor(x[end]));
            run.has_negatives |= !large && x[end] < 0;
        }
        *(large ? &run.large : &run.small) =
            band_of(fx_blocks_take(&a, end - start), fx_blocks_take(&b, end - start));
        fx_fidelity_add(total, &run);
    }
}

static void add_block(fx_fidelity *total, fx_blocks a, fx_blocks b)
{
    if (total->has_fractions && total->has_negatives) {
        /* Most blocks are too faint to hold a large value, and need no closer look. */
        fx_band block = band_of(a, b);
        if (block.distance.aa < large_value * large_value && !isinf(block.distance.max_error)) {
            add_band(&total->small, &block);
            return;
        }
    }
    add_runs(total, a, b);
}

/* Subtracting a base can round an error, or hide it, so errors are taken from the values. */
static void correct_errors(fx_fidelity *update, const fx_distance *exact)
{
    fx_distance *small = &update->small.distance, *large = &update->large.distance;
    small->error_squares = fmaxl(small->error_squares, exact->error_squares - large->error_squares);
    small->max_error = large->max_error = exact->max_error;
    small->unequal = exact->unequal - large->unequal;
}

fx_fidelity fx_fidelity_of_update(const void *a, const fx_tensor *tensor, const void *b,
                                  fx_dtype b_type, const void *base, size_t count)
{
    fx_dtype a_type = tensor->dtype;
    fx_fidelity total = {.is_update = base, .is_no_weight = tensor->role != FX_ROLE_WEIGHT};
    fx_blocks of_a = fx_blocks_over(a, a_type, count), of_b = fx_blocks_over(b, b_type, count);
    while (!base && of_a.left)
        add_block(&total, fx_blocks_take(&of_a, FX_BLOCK), fx_blocks_take(&of_b, FX_BLOCK));
    if (!base)
        return total;
    fx_blocks of_base = fx_blocks_over(base, a_type, count);
    double x[FX_BLOCK], y[FX_BLOCK], start[FX_BLOCK];
    for (size_t size; (size = fx_blocks_next(&of_base, start));) {
        fx_blocks_next(&of_a, x);
        fx_blocks_next(&of_b, y);
        for (size_t i = 0; i < size; i++) {
            double from = isfinite(start[i]) ? start[i] : 0;
            x[i] -= from;
            y[i] -= from;
        }
        add_block(&total, fx_blocks_over(x, FX_F64, size), fx_blocks_over(y, FX_F64, size));
    }
    fx_distance exact = fx_distance_of(a, a_type, b, b_type, count);
    correct_errors(&total, &exact);
    return total;
}

static void scale_band(fx_band *band, double values, double energy)
{
    band->count *= values;
    band->distance.aa *= energy;
    band->distance.bb *= energy;
    band->distance.ab *= energy;
    band->distance.error_squares *= energy;
}

void fx_fidelity_scale(fx_fidelity *tensor, double values, double energy)
{
    scale_band(&tensor->small, values, energy);
    scale_band(&tensor->large, values, energy);
}

fx_distance fx_fidelity_distance(const fx_fidelity *tensor)
{
    fx_distance all = tensor->small.distance;
    fx_distance_add(&all, &tensor->large.distance);
    return all;
}

/* A tensor, or one band of a tensor that holds a mask. */
typedef struct {
    fx_band band;
    size_t tensor;
    bool is_buffer, has_negatives;
} piece;

/* The mean square. Weights that start as zeros have only the other side to go by. */
static long double power_of(const fx_band *band)
{
    long double energy = band->distance.aa > 0 ? band->distance.aa : band->distance.bb;
    return band->count > 0 ? energy / band->count : 0;
}

/* Returns the number of pieces. A weight starts out as a buffer if it has no small fractions. */
static size_t cut_into_pieces(piece *pieces, const fx_fidelity *tensors, size_t count)
{
    piece *next = pieces;
    for (size_t i = 0; i < count; i++) {
        const fx_fidelity *t = &tensors[i];
        fx_band rest = t->small;
        if ((long double)t->least_large * t->least_large > dwarfing_power * power_of(&rest))
            *next++ = (piece){t->large, i, true, false};
        else
            add_band(&rest, &t->large);
        if (t->is_update && rest.distance.aa == 0)
            rest.count = 0; /* A frozen tensor says nothing of how far weights move. */
        bool was_zeros = rest.distance.aa == 0 && rest.distance.bb > 0;
        bool is_buffer = t->is_no_weight || (!t->has_fractions && !was_zeros);
        *next++ = (piece){rest, i, is_buffer, t->has_negatives || was_zeros};
    }
    return (size_t)(next - pieces);
}

static int faintest_first(const void *left, const void *right)
{
    const piece *a = left, *b = right;
    long double x = power_of(&a->band), y = power_of(&b->band);
    return x != y ? (x > y) - (x < y) : (a->tensor > b->tensor) - (a->tensor < b->tensor);
}

static double votes_of(const piece *p, bool needs_negatives)
{
    return p->is_buffer || (needs_negatives && !p->has_negatives) ? 0 : p->band.count;
}

/* The power of the piece that holds the weight of that rank, or zero if none has a vote. */
static long double power_at(double rank, const piece *sorted, size_t count, bool needs_negatives)
{
    double votes = 0, seen = 0;
    for (size_t i = 0; i < count; i++)
        votes += votes_of(&sorted[i], needs_negatives);
    for (size_t i = 0; votes > 0 && i < count; i++)
        if ((seen += votes_of(&sorted[i], needs_negatives)) >= votes * rank)
            return power_of(&sorted[i].band);
    return 0;
}

/* Variances and scales are never negative, and must not outvote the weights of a narrow model. */
static long double typical_power(const piece *sorted, size_t count, double rank)
{
    long double power = power_at(rank, sorted, count, true);
    return power > 0 ? power : power_at(rank, sorted, count, false);
}

/* Where nothing looks like a weight, the faintest piece is taken for one. */
static void mark_buffers(piece *pieces, size_t count, bool is_update)
{
    qsort(pieces, count, sizeof *pieces, faintest_first);
    long double typical =
        typical_power(pieces, count, is_update ? typical_rank_in_update : typical_rank);
    bool has_weights = typical > 0;
    for (piece *p = pieces; p < pieces + count; p++) {
        long double power = power_of(&p->band);
        if (typical == 0)
            typical = power;
        p->is_buffer = p->band.distance.aa > 0 &&
                       ((has_weights && p->is_buffer) || power > dwarfing_power * typical);
    }
}

/* A buffer's error, as if it had the power of the weights and at most as many values. */
static fx_distance as_noise(const fx_band *buffer, const fx_band *weights)
{
    const fx_distance *d = &buffer->distance;
    long double energy = power_of(weights) * fmin(buffer->count, weights->count);
    return (fx_distance){.error_squares = d->error_squares / d->aa * energy,
                         .max_error = d->max_error,
                         .unequal = d->unequal};
}

fx_status fx_fidelity_total(fx_distance *total, fx_distance *counted, const fx_fidelity *tensors,
                            size_t count, fx_error *err)
{
    piece *pieces = calloc(2 * count + 1, sizeof *pieces);
    if (!pieces)
        return fx_out_of_memory(err);
    size_t piece_count = cut_into_pieces(pieces, tensors, count);
    bool is_update = false;
    for (size_t i = 0; i < count; i++)
        is_update |= tensors[i].is_update;
    mark_buffers(pieces, piece_count, is_update);

    fx_band weights = {0}, buffers = {0};
    for (const piece *p = pieces; p < pieces + piece_count; p++)
        add_band(p->is_buffer ? &buffers : &weights, &p->band);
    bool outweighed = buffers.distance.aa > weights.distance.aa;

    *total = (fx_distance){0};
    for (size_t i = 0; counted && i < count; i++)
        counted[i] = (fx_distance){0};
    for (const piece *p = pieces; p < pieces + piece_count; p++) {
        fx_distance part =
            outweighed && p->is_buffer ? as_noise(&p->band, &weights) : p->band.distance;
        fx_distance_add(total, &part);
        if (counted)
            fx_distance_add(&counted[p->tensor], &part);
    }
    free(pieces);
    return FX_OK;
}

fx_status fx_fidelity_snr(double *snr, const fx_fidelity *tensor, fx_error *err)
{
    fx_distance alone;
    FX_TRY(fx_fidelity_total(&alone, NULL, tensor, 1, err));
    *snr = fx_distance_snr(&alone);
    return FX_OK;
}
