/* Turns the classes of rows and columns into contexts, and drops those that do not pay. */
#include "pipelines/coding/contexts.h"

/* The greatest sums are rare. They share a context until it has this part of the values. */
static const double least_top_share = 1.0 / 512;

static void find_shares(double shares[static FX_SCALE_CLASSES], const fx_axis *axis)
{
    double each = 1 / (double)axis->length;
    for (size_t i = 0; i < axis->length; i++)
        shares[axis->classes[i]] += each;
}

fx_window fx_widest_window(const fx_scales *scales)
{
    double rows[FX_SCALE_CLASSES] = {0}, columns[FX_SCALE_CLASSES] = {0};
    double sums[2 * FX_SCALE_CLASSES] = {0};
    find_shares(rows, &scales->rows);
    find_shares(columns, &scales->columns);
    for (size_t r = 0; r < FX_SCALE_CLASSES; r++)
        for (size_t c = 0; rows[r] > 0 && c < FX_SCALE_CLASSES; c++)
            sums[r + c] += rows[r] * columns[c];
    size_t end = FX_COUNT(sums);
    for (; end > 1 && sums[end - 1] < least_top_share; end--)
        sums[end - 2] += sums[end - 1];
    size_t size = FX_MIN(end, (size_t)FX_MAX_CONTEXTS);
    return (fx_window){end - size, size};
}

static inline uint8_t context_of(uint8_t class, uint8_t least, uint8_t most, uint8_t shift)
{
    uint8_t raised = FX_MAX(class, least), held = FX_MIN(raised, most);
    return (uint8_t)(held + shift);
}

/* Each class plus `shift`, from 0 to `last`. In bytes and whole runs, which the compiler turns into
 * vectors. */
static void assign_row(uint8_t *restrict contexts, const uint8_t *restrict classes, size_t count,
                       int shift, int last)
{
    enum { RUN = 16 };
    shift = FX_MIN(shift, last);
    uint8_t least = (uint8_t)FX_MAX(-shift, 0), most = (uint8_t)FX_MIN(last - shift, UINT8_MAX);
    size_t done = 0;
    for (; done + RUN <= count; done += RUN)
        for (size_t i = 0; i < RUN; i++)
            contexts[done + i] = context_of(classes[done + i], least, most, (uint8_t)shift);
    for (; done < count; done++)
        contexts[done] = context_of(classes[done], least, most, (uint8_t)shift);
}

void fx_assign_contexts(uint8_t *contexts, const fx_scales *scales, fx_window window)
{
    for (size_t r = 0; r < scales->rows.length; r++) {
        fx_row row = fx_scales_row(scales, r);
        assign_row(contexts + row.first, scales->columns.classes + row.column, row.count,
                   scales->rows.classes[r] - (int)window.lowest, (int)window.size - 1);
    }
}

static void add_counts(fx_token_counts *restrict sum, const fx_token_counts *restrict more)
{
    for (size_t t = 0; t < FX_TOKEN_COUNT; t++)
        sum->of[t] += more->of[t];
}

static double total_of(fx_entropy_cost cost)
{
    return cost.payload + cost.overhead;
}

/* Moves the end of a window toward `other_end` while one table serves two contexts for less. */
static size_t draw_in(const fx_token_counts *counts, fx_entropy_cost *costs, size_t end,
                      size_t other_end)
{
    fx_token_counts merged = counts[end];
    while (end + 1 < other_end || other_end + 1 < end) {
        size_t next = end < other_end ? end + 1 : end - 1;
        add_counts(&merged, &counts[next]);
        fx_entropy_cost cost = fx_table_cost(&merged, true);
        if (total_of(cost) > total_of(costs[end]) + total_of(costs[next]))
            break;
        costs[next] = cost;
        end = next;
    }
    return end;
}

fx_entropy_cost fx_cheapest_window(const fx_symbols *symbols, double stored_bits, fx_window *part)
{
    fx_entropy_cost costs[FX_MAX_CONTEXTS] = {0}, several = {.overhead = stored_bits};
    size_t tables = symbols->layout.tables;
    for (size_t k = 0; k < tables; k++)
        costs[k] = fx_table_cost(&symbols->counts_in[k], true);
    size_t first = draw_in(symbols->counts_in, costs, 0, tables - 1);
    size_t last = draw_in(symbols->counts_in, costs, tables - 1, first);
    for (size_t k = first; k <= last; k++) {
        several.payload += costs[k].payload;
        several.overhead += costs[k].overhead;
    }

    fx_entropy_cost one = fx_table_cost(&symbols->counts, true);
    bool contexts_pay = total_of(several) < total_of(one);
    *part = contexts_pay ? (fx_window){first, last - first + 1} : (fx_window){0, 1};
    fx_entropy_cost cost = contexts_pay ? several : one;
    cost.overhead += fx_states_cost(symbols);
    return cost;
}

fx_entropy_cost fx_cost_of_tables(const fx_symbols *symbols, double stored_bits)
{
    fx_entropy_cost sum = {.overhead = stored_bits + fx_states_cost(symbols)};
    for (size_t k = 0; k < symbols->layout.tables; k++) {
        fx_entropy_cost cost = fx_table_cost(&symbols->counts_in[k], true);
        sum.payload += cost.payload;
        sum.overhead += cost.overhead;
    }
    return sum;
}

void fx_narrow_counts(fx_symbols *symbols, fx_window part)
{
    fx_token_counts *counts = symbols->counts_in;
    for (size_t k = 0; k < symbols->layout.tables; k++) {
        size_t nearest = FX_MIN(FX_MAX(k, part.lowest), part.lowest + part.size - 1);
        if (nearest != k)
            add_counts(&counts[nearest], &counts[k]);
    }
    memmove(counts, counts + part.lowest, part.size * sizeof *counts);
    symbols->layout.tables = part.size;
}
