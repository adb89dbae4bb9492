/* The kernels take whole rows of lanes. The few values after those are all met in state 0. */
#include "pipelines/coding/trellis.h"

#include <math.h>

/* The squared error, in steps, that a bit is worth: 2 ln 2 times the error of a fine trellis. */
static const double worth_of_a_bit = 0.38;

static size_t lanes_of(fx_trellis trellis)
{
    return trellis == FX_TRELLIS_SPLIT ? FX_MOST_TRELLISES : FX_FEWEST_TRELLISES;
}

static uint32_t price_of(const fx_token_counts *counts, double total, int32_t magnitude)
{
    const uint32_t *of = counts->of;
    /* Half a count more, so that what has not occurred still has a price. */
    double count = (of[fx_token_of(magnitude)] + of[fx_token_of(-magnitude)] + 1) / 2.0;
    double price = FX_PRICE_PARTS * worth_of_a_bit * fx_exact_log2((total + 1) / count);
    return (uint32_t)fmin(price + 0.5, (1 << FX_PRICE_BITS) - 1);
}

static void price_row(uint32_t *row, const fx_token_counts *counts)
{
    uint32_t total = 0;
    for (size_t t = 0; t < FX_INDEX_TOKENS; t++)
        total += counts->of[t];
    uint32_t zero = price_of(counts, total, 0), own = zero;
    for (int32_t k = 0; k < FX_PRICED_MAGNITUDES; k++) {
        uint32_t next = k + 1 < FX_PRICED_MAGNITUDES ? price_of(counts, total, k + 1) : own;
        /* Where counts are thin or flat, their noise must not draw values outward. */
        next = k ? FX_MAX(next, own) : next;
        row[k] = own | next << FX_PRICE_BITS | zero << 2 * FX_PRICE_BITS;
        own = next;
    }
}

/* Split prices end with zero far cheaper in even states. From equal ones they get there slowly. */
enum { FIRST_LEAN = 4 };

void fx_trellis_guess_prices(fx_trellis trellis, fx_prices *prices, const fx_symbols *plain)
{
    uint32_t lean = trellis == FX_TRELLIS_SPLIT ? FIRST_LEAN : 1;
    for (size_t k = 0; k < fx_tables_in(plain->layout); k++) {
        fx_token_counts even = *fx_counts_in(plain, k), odd = even;
        even.of[0] *= lean;
        odd.of[0] /= lean;
        price_row(prices->of[2 * k], &even);
        price_row(prices->of[2 * k + 1], &odd);
    }
}

void fx_trellis_price(fx_trellis trellis, fx_prices *prices, const fx_symbols *symbols)
{
    size_t rows_a_table = trellis == FX_TRELLIS_SPLIT ? 1 : 2;
    for (size_t row = 0; row < rows_a_table * fx_tables_in(symbols->layout); row++)
        price_row(prices->of[row], fx_counts_in(symbols, row / rows_a_table));
}

static uint8_t row_of(const uint8_t *contexts, size_t at, int32_t state)
{
    return (uint8_t)((contexts ? 2 * contexts[at] : 0) + (state & 1));
}

void fx_trellis_quantize(fx_trellis trellis, const fx_grid *grid, const fx_prices *prices,
                         fx_trellis_run run)
{
    size_t lanes = lanes_of(trellis), rest = run.count % lanes, whole = run.count -= rest;
    fx_kernel()->trellis_search(grid, lanes, prices->of[0], run);

    fx_grid even = {.step = 2 * grid->step, .limit = grid->limit};
    fx_kernel()->quantize(&even, run.values + whole, 0, rest, run.indices + whole,
                          run.tokens + whole);
    for (size_t i = whole; i < whole + rest; i++)
        run.rows[i] = row_of(run.contexts, i, 0);
}

static void find_even_levels(const int32_t *indices, size_t count, int32_t *levels)
{
    for (size_t i = 0; i < count; i++)
        levels[i] = indices[i] == FX_ESCAPE ? FX_ESCAPE : 2 * indices[i];
}

void fx_trellis_levels(fx_trellis trellis, const int32_t *indices, size_t count, int32_t *levels)
{
    int32_t states[FX_MOST_TRELLISES] = {0};
    size_t lanes = lanes_of(trellis), whole = count - count % lanes;
    fx_kernel()->trellis_levels(states, lanes, indices, whole, levels);
    find_even_levels(indices + whole, count - whole, levels + whole);
}

/* A row at a time, since the states after one row choose the tables of the next. */
static void decode_split(fx_index_decoder *decoder, const uint8_t *contexts, int32_t *levels,
                         size_t count)
{
    enum { LANES = FX_MOST_TRELLISES };
    static const uint8_t no_contexts[LANES];
    int32_t states[LANES] = {0};
    uint8_t tables[LANES];
    for (; count >= LANES; count -= LANES, levels += LANES) {
        for (size_t i = 0; i < LANES; i++)
            tables[i] = row_of(contexts ? contexts : no_contexts, i, states[i]);
        fx_index_decoder_take(decoder, tables, levels, LANES);
        fx_kernel()->trellis_levels(states, LANES, levels, LANES, levels);
        contexts = fx_contexts_from(contexts, LANES);
    }
    for (size_t i = 0; i < count; i++)
        tables[i] = row_of(contexts, i, 0);
    fx_index_decoder_take(decoder, tables, levels, count);
    find_even_levels(levels, count, levels);
}

void fx_trellis_decode(fx_trellis trellis, fx_index_decoder *decoder, const uint8_t *contexts,
                       int32_t *levels, size_t count)
{
    if (trellis == FX_TRELLIS_SPLIT) {
        decode_split(decoder, contexts, levels, count);
    } else {
        fx_index_decoder_take(decoder, contexts, levels, count);
        fx_trellis_levels(trellis, levels, count, levels);
    }
}
