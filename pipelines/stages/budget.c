/* One step for all gives the least squared error for a size. A model's layers may differ in scale
 * and still matter alike, though, so each chunk's share is held between a floor and a cap. */
#include "pipelines/stages/budget.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "pipelines/coding/promise.h"
#include "pipelines/coding/size_target.h"
#include "pipelines/stages/rate_curve.h"

/* The floors of whole weights take this part of the budget, or all but so many bits a value. */
static const double weights_reserve = 0.9, most_unreserved_bits = 0.2;
/* A layer's relative error harms the model about as much whatever the layer's size, so precision
 * is cheapest in the small ones. Their floor rises by this for each halving of the size. */
static const double bits_per_halving = 0.5;
/* A small update does matter less than a large one, and its floor only keeps it from starving. */
static const double difference_reserve = 0.25;
/* Where each row has a promise, this far under `bits` pays for it with 3 dB to spare. */
static const double most_bits_under_promise = 2.5;
/* No chunk gets more than so many bits above the mean, nor more than `bits` can be set to. */
static const double most_extra_bits = 6, most_bits = 16;
/* Up to this share of the budget also pays for what tiny tensors have beyond fx_charged_overhead.
 * After that the file grows. */
static const double affordable_share = 0.125;

/* In a difference, large matrices give up so many bits a value at most, or 0.1 dB: once to pay for
 * small exact tensors, and once more, within a share of the budget, for the floor of small ones. */
static const double most_bits_given_up = 0.0125, small_tensors_share = 0.05;
/* Those are vectors, and matrices so many halvings under the usual size, such as a classifier's
 * head. All of the signal passes through their few values, so a run learns slowly if they lag. */
static const double halvings_to_small = 7, small_floor = 4;

/* Beside factors, a grid of fewer bits would be mostly headers. */
static const double least_grid_bits = 800;

/* Enough to find the step to a thousandth of an octave. */
enum { BISECTIONS = 20 };

typedef struct {
    fx_rate_curve curve; /* With no finite values, the chunk has no part in the budget. */
    uint32_t overhead;
    float exact_excess; /* For a chunk with no part: the bits that it takes beyond `bits`. */
    bool is_difference, is_vector;
    float tensor_octaves; /* The logarithm of its tensor's size. */
    float floor, bits;
} claim;

struct fx_budget {
    double bits;
    bool has_base, seeks_factors;
    fx_tiles tiles;
    claim *claims; /* For each chunk. */
    size_t count, tensor_count;
    struct {
        size_t first_claim;
        fx_column_sums *column_sums;
        atomic_bool bars_factors;
    } tensors[];
};

fx_budget *fx_budget_new(const fx_codec_env *env, double bits, bool factors)
{
    const fx_model *model = env->model;
    fx_budget *b = calloc(1, sizeof *b + model->count * sizeof *b->tensors);
    if (!b)
        return NULL;
    *b = (fx_budget){.bits = bits,
                     .has_base = env->base,
                     .seeks_factors = factors && env->base,
                     .tiles = {*env, .bits = bits},
                     .tensor_count = model->count};
    bool has_room = true;
    for (size_t i = 0; i < model->count; i++) {
        const fx_tensor *tensor = &model->tensors[i];
        b->tensors[i].first_claim = b->count;
        b->count += fx_tensor_chunks(tensor);
        if (fx_needs_column_sums(tensor)) {
            b->tensors[i].column_sums = fx_column_sums_new(tensor);
            has_room = has_room && b->tensors[i].column_sums;
        }
    }
    b->claims = calloc(FX_MAX(b->count, (size_t)1), sizeof *b->claims);
    if (b->claims && has_room)
        return b;
    fx_budget_free(b);
    return NULL;
}

void fx_budget_free(void *budget)
{
    fx_budget *b = budget;
    if (!b)
        return;
    for (size_t i = 0; i < b->tensor_count; i++)
        free(b->tensors[i].column_sums);
    fx_tiles_release(&b->tiles);
    free(b->claims);
    free(b);
}

static claim *claim_for(const fx_budget *budget, const fx_coding *coding)
{
    return &budget->claims[budget->tensors[coding->position].first_claim + coding->index];
}

const fx_column_sums *fx_budget_column_sums(const fx_budget *budget, const fx_coding *coding)
{
    return budget ? budget->tensors[coding->position].column_sums : NULL;
}

/* False if memory ran out. */
static bool add_to_columns(fx_column_sums *sums, const fx_coding *coding, const fx_update *update)
{
    const float *floats =
        fx_as_floats(update->values, update->dtype, update->count, coding->scratch);
    floats = floats ? fx_update_floats(update, floats, false, coding->scratch) : NULL;
    if (floats)
        fx_column_sums_add(sums, coding->index * FX_CHUNK_VALUES, floats, update->count);
    return floats;
}

bool fx_budget_is_new(const fx_budget *budget, const fx_coding *coding)
{
    return budget && budget->has_base && !coding->base;
}

fx_status fx_budget_enter(fx_budget *budget, const fx_coding *coding, const fx_update *update,
                          fx_error *err)
{
    fx_column_sums *sums = budget->tensors[coding->position].column_sums;
    if (sums && !add_to_columns(sums, coding, update))
        return fx_out_of_memory(err);
    if (fx_budget_is_new(budget, coding))
        return FX_OK;
    claim *c = claim_for(budget, coding);
    c->overhead = (uint32_t)coding->overhead;
    c->is_difference = update->base;
    c->is_vector = coding->tensor->rank < 2;
    c->tensor_octaves = (float)fx_exact_log2((double)coding->tensor->count);
    return fx_rate_curve_estimate(&c->curve, update, coding->scratch, err);
}

void fx_budget_charge(fx_budget *budget, const fx_coding *coding, size_t size)
{
    double allowed = budget->bits * (double)fx_chunk_values(coding->tensor, coding->index);
    claim_for(budget, coding)->exact_excess =
        (float)fmax(8.0 * (double)(size + coding->overhead) - allowed, 0);
}

void fx_budget_bar_factors(fx_budget *budget, const fx_coding *coding)
{
    budget->tensors[coding->position].bars_factors = true;
}

/* Over all the values in the budget. */
typedef struct {
    double values;
    double bits;           /* For each value, once the headers are paid for. */
    double tensor_octaves; /* Of the tensor that a value is in. */
} means;

static means find_means(const fx_budget *b)
{
    double values = 0, header_bits = 0, own_header_bits = 0, octaves = 0, exact_bits = 0;
    double most_header_bits = fx_charged_overhead(b->bits);
    for (const claim *c = b->claims; c < b->claims + b->count; c++) {
        values += c->curve.finite;
        exact_bits += c->exact_excess;
        header_bits += c->curve.finite ? 8.0 * c->overhead : 0;
        own_header_bits += fmin(8.0 * c->overhead, most_header_bits * c->curve.finite);
        octaves += (double)c->curve.finite * c->tensor_octaves;
    }
    if (values == 0)
        return (means){0};
    header_bits += fmin(exact_bits, most_bits_given_up * values);
    double charged = fmax(own_header_bits, fmin(header_bits, affordable_share * b->bits * values));
    return (means){values, b->bits - charged / values, octaves / values};
}

static double cap_for(means mean)
{
    return fmin(mean.bits + most_extra_bits, most_bits);
}

static bool is_small(const claim *c, means mean)
{
    return c->is_vector || c->tensor_octaves + halvings_to_small <= mean.tensor_octaves;
}

/* What small tensors get on top comes out of the floors of all. */
static void set_floors(fx_budget *b, means mean)
{
    double wanted = 0, values = 0, in_small = 0;
    for (claim *c = b->claims; c < b->claims + b->count; c++) {
        in_small += is_small(c, mean) ? c->curve.finite : 0;
        if (c->is_difference)
            continue;
        double halvings = fmax(mean.tensor_octaves - c->tensor_octaves, 0);
        c->floor = (float)(mean.bits + bits_per_halving * halvings);
        wanted += (double)c->floor * c->curve.finite;
        values += c->curve.finite;
    }
    double reserved = values * fmax(weights_reserve * mean.bits, mean.bits - most_unreserved_bits);
    double granted = wanted > 0 ? reserved / wanted : 0;
    double of_updates = difference_reserve * mean.bits;
    if (b->bits > fx_bits_without_promise)
        of_updates = fmax(of_updates, mean.bits - most_bits_under_promise);
    double given_up = fmin(small_tensors_share * b->bits, most_bits_given_up);
    double raised = of_updates + given_up * mean.values / fmax(in_small, 1);
    double of_small = fmax(fmin(raised, small_floor), of_updates);
    for (claim *c = b->claims; c < b->claims + b->count; c++) {
        double of_update = is_small(c, mean) ? of_small : of_updates;
        c->floor = (float)(c->is_difference ? of_update : granted * c->floor);
    }
}

/* Chooses the tile's rank, and returns the bits of its factors. Its chunks then need only what
 * those leave, and the factors count toward their floors. */
static double share_with_factors(const fx_budget *b, fx_matrix_tile *tile, double level, double cap)
{
    tile->choice = fx_choose_rank(tile->spectrum, fx_noise_at(level), tile->most_bits);
    if (tile->choice.rank == 0)
        return 0;
    double bits = tile->choice.bits[FX_ROWS] + tile->choice.bits[FX_COLUMNS];
    bool has_promise = b->bits > fx_bits_without_promise;
    double shifted = level - fx_exact_log2(tile->choice.remainder);
    claim *c = b->claims + b->tensors[tile->position].first_claim + tile->shape.first_chunk;
    for (size_t i = 0; i < tile->shape.chunks; i++, c++) {
        double floor =
            fmax(c->floor - bits / (double)tile->shape.count, has_promise ? c->floor / 2 : 0);
        double share = fmin(fmax(fx_rate_curve_worth(&tile->remainders[i], shifted), floor), cap);
        c->bits = has_promise || share * c->curve.finite >= least_grid_bits ? (float)share : 0;
    }
    return bits;
}

/* Gives each chunk what it needs for the step at `level`, and returns the mean. */
static double share_at(fx_budget *b, means mean, double level)
{
    double total = 0, cap = cap_for(mean);
    for (claim *c = b->claims; c < b->claims + b->count; c++) {
        double rate = (c->is_difference ? fx_rate_curve_worth : fx_rate_curve_at)(&c->curve, level);
        c->bits = (float)fmin(fmax(rate, c->floor), cap);
    }
    for (size_t i = 0; i < b->tiles.count; i++)
        if (b->tiles.all[i].spectrum)
            total += share_with_factors(b, &b->tiles.all[i], level, cap);
    for (const claim *c = b->claims; c < b->claims + b->count; c++)
        total += (double)c->bits * c->curve.finite;
    return total / mean.values;
}

/* If samples show nothing to spend on, the bits are still there for what they missed. They go to
 * the chunks that have a grid, or to all if none has. */
static void spend_rest(fx_budget *b, double bits)
{
    double with_grid = 0, all = 0;
    for (const claim *c = b->claims; c < b->claims + b->count; c++) {
        with_grid += c->bits != 0 ? c->curve.finite : 0;
        all += c->curve.finite;
    }
    for (claim *c = b->claims; c < b->claims + b->count; c++)
        if (c->bits != 0 || with_grid == 0)
            c->bits += (float)(with_grid > 0 ? bits * (all / with_grid) : bits);
}

static bool takes_part(const void *budget, size_t position, uint64_t chunk)
{
    const fx_budget *b = budget;
    return !b->tensors[position].bars_factors &&
           b->claims[b->tensors[position].first_claim + chunk].curve.finite;
}

fx_status fx_budget_settle(void *budget, fx_error *err)
{
    fx_budget *b = budget;
    means mean = find_means(b);
    if (mean.values == 0)
        return FX_OK;
    if (b->seeks_factors)
        FX_TRY(fx_tiles_find(&b->tiles, takes_part, b, err));
    set_floors(b, mean);
    double too_fine = 0, fitting = 2 * FX_HIGHEST_LEVEL;
    for (int i = 0; i < BISECTIONS; i++) {
        double level = (too_fine + fitting) / 2;
        if (share_at(b, mean, level) > mean.bits)
            too_fine = level;
        else
            fitting = level;
    }
    spend_rest(b, mean.bits - share_at(b, mean, fitting));
    return FX_OK;
}

fx_status fx_budget_ready(void *budget, size_t first, size_t *end, fx_error *err)
{
    return fx_tiles_ready(&((fx_budget *)budget)->tiles, first, end, err);
}

const fx_tiles *fx_budget_tiles(const fx_budget *budget)
{
    return budget ? &budget->tiles : NULL;
}

fx_share fx_budget_share(const fx_budget *budget, const fx_coding *coding, double bits)
{
    const claim *c = budget ? claim_for(budget, coding) : NULL;
    return c && c->curve.finite ? (fx_share){c->bits, 0} : (fx_share){bits, coding->overhead};
}
