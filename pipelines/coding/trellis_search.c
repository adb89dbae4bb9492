/* The indices that the trellis picks depend on their prices, and the prices on what it picks. So
 * the prices are settled first, and then hold still for the search to close in on the step. */
#include "pipelines/coding/trellis_search.h"

#include <math.h>

/* On a finer grid, or with fewer values, twice the tables cost more than they save. */
static const double most_bits_to_split = 3.5;
enum { FEWEST_VALUES_TO_SPLIT = 16384 };

/* Without the split, it gains nothing on a coarser grid. */
static const double least_bits_unsplit = 1.25;
/* Under the first rate it gains a few hundredths of a dB. Under the second it needs contexts, or
 * values with shorter tails than normal ones, of which a plain grid sends this share for a bit. */
static const double least_bits = 0.08, least_bits_for_tails = 0.5, normal_share_a_bit = 0.7;

/* More rounds gain about 0.01 dB. */
enum { SHARED_PRICINGS = 1, SPLIT_PRICINGS = 3 };

typedef struct {
    fx_size_target *target;
    fx_prices prices;
} trellis_search;

static double whole_excess_at(void *coder, float step)
{
    trellis_search *t = coder;
    fx_quantized *q = t->target->q;
    fx_set_grid(q, step, 0);
    fx_trellis_quantize(q->trellis, &q->grid, &t->prices,
                        (fx_trellis_run){q->values, q->window.size ? q->contexts : NULL, q->count,
                                         q->indices, q->tokens, q->trellis_room.rows});
    fx_count_tokens(&q->symbols);
    return fx_counted_excess(t->target);
}

/* An excerpt is short, so it always goes through the few, long trellises. */
static double rough_excess_at(void *coder, float step)
{
    trellis_search *t = coder;
    fx_quantized *q = t->target->q;
    const fx_excerpt *some = &q->excerpt;
    fx_trellis_run run = {some->values, q->window.size ? some->contexts : NULL,
                          some->count,  some->indices,
                          some->tokens, q->trellis_room.rows};
    fx_set_grid(q, step, 0);
    fx_trellis_quantize(FX_TRELLIS_SHARED, &q->grid, &t->prices, run);
    const uint8_t *tables = q->trellis == FX_TRELLIS_SPLIT ? run.rows : run.contexts;
    double unseen = fx_excerpt_count(some, tables, &q->symbols);
    return fx_counted_excess(t->target) + unseen;
}

/* A state has every second level, so the step is about half of a plain grid's. The rest is fitted
 * to Gaussian values and to a trained update. */
static double share_of_plain_step(fx_trellis trellis, double bits)
{
    if (trellis == FX_TRELLIS_SPLIT)
        return fmax(0.505 - 0.03 / bits, 0.41);
    return bits < 1 ? 0.5 : fmin(0.49 + 0.52 / (bits * bits), 0.62);
}

static bool would_split(const fx_size_target *target)
{
    return target->bits < most_bits_to_split && target->q->count >= FEWEST_VALUES_TO_SPLIT;
}

static void fit_trellis(fx_size_target *target, fx_step_search search)
{
    fx_quantized *q = target->q;
    bool splits = would_split(target);
    q->trellis = splits ? FX_TRELLIS_SPLIT : FX_TRELLIS_SHARED;
    float guess = fx_clamp_step(q, q->grid.step * share_of_plain_step(q->trellis, target->bits));
    q->grid = (fx_grid){0};

    trellis_search t = {.target = target};
    fx_trellis_guess_prices(q->trellis, &t.prices, &q->symbols);
    fx_excerpt_take(&q->excerpt, q->values, q->symbols.layout.contexts);
    if (splits) {
        q->symbols.layout.tables = 2 * fx_tables_in(q->symbols.layout);
        q->symbols.layout.contexts = q->trellis_room.rows;
    }
    search.excess_at = whole_excess_at;
    search.rough_excess_at = q->excerpt.count ? rough_excess_at : NULL;
    search.coder = &t;
    search.guess = fx_float_bits(guess);
    for (int round = 1; round <= (splits ? SPLIT_PRICINGS : SHARED_PRICINGS); round++) {
        /* Prices suit the rate that they were counted at, so the last are counted near the size. */
        if (round == SPLIT_PRICINGS && q->excerpt.count)
            search.guess = fx_step_search_roughly(&search);
        else
            (q->excerpt.count ? rough_excess_at : whole_excess_at)(&t, guess);
        fx_trellis_price(q->trellis, &t.prices, &q->symbols);
    }
    fx_step_search_run(&search);
    q->levels = q->trellis_room.levels;
    fx_trellis_levels(q->trellis, q->indices, q->count, q->levels);
}

static double error_once_pulled(fx_quantized *q)
{
    fx_fit_pulls(q);
    return fx_squared_error(q);
}

static bool has_tails(const fx_size_target *target, double plain_error)
{
    fx_quantized silent = *target->q;
    silent.grid.step = 0;
    return plain_error < fx_squared_error(&silent) * (1 - normal_share_a_bit * target->bits);
}

void fx_try_trellis(fx_size_target *target, fx_step_search search)
{
    if (target->bits < (would_split(target) ? least_bits : least_bits_unsplit))
        return;
    fx_quantized *q = target->q, plain = *q;
    double allowed_excess = fmax(fx_counted_excess(target), 0), plain_error = error_once_pulled(q);
    bool is_futile =
        target->bits < least_bits_for_tails && !q->window.size && has_tails(target, plain_error);
    q->grid = plain.grid; /* A pull may have shortened the step. */
    if (is_futile)
        return;
    fit_trellis(target, search);
    if (fx_counted_excess(target) <= allowed_excess && error_once_pulled(q) < plain_error)
        return;
    *q = plain;
    fx_excess_at(target, q->grid.step);
}
