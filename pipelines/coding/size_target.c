/* Counts what a grid would take, against the bits that it may have. */
#include "pipelines/coding/size_target.h"

#include <math.h>

static size_t count_not_finite(fx_size_target *target)
{
    if (target->not_finite == SIZE_MAX) {
        const fx_quantized *q = target->q;
        target->not_finite = 0;
        for (size_t i = 0; i < q->count; i++)
            target->not_finite += isfinite(q->values[i]) ? 0 : 1;
    }
    return target->not_finite;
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

double fx_counted_excess(fx_size_target *target)
{
    const fx_quantized *q = target->q;
    /* NaN and infinities are not quantized, so the other values pay neither for them nor for their
     * share of the overhead. */
    size_t escapes = q->symbols.counts.of[FX_TOKEN_ESCAPE];
    size_t exempt = escapes ? FX_MIN(count_not_finite(target), escapes) : 0;
    fx_token_counts room[FX_MAX_TABLES];
    fx_symbols charged = without_escapes(q->symbols, exempt, room);
    double count = (double)FX_MAX(q->count - exempt, (size_t)1);

    fx_entropy_cost cost = fx_symbols_cost(q, &charged, &(fx_window){0});
    double payload = (cost.payload + fx_escape_bits(&charged, q->dtype)) / count;
    double overhead = (cost.overhead + target->overhead_bits) / (double)q->count;
    return payload + fmin(overhead, fx_charged_overhead(target->bits)) - target->bits;
}

double fx_excess_at(void *coder, float step)
{
    fx_size_target *target = coder;
    fx_quantize_at(target->q, step, target->centre);
    fx_count_tokens(&target->q->symbols);
    return fx_counted_excess(target);
}

double fx_rough_excess_at(void *coder, float step)
{
    fx_size_target *target = coder;
    fx_quantized *q = target->q;
    const fx_excerpt *some = &q->excerpt;
    fx_set_grid(q, step, target->centre);
    fx_kernel()->quantize(&q->grid, some->values, 0, some->count, some->indices, some->tokens);
    double unseen = fx_excerpt_count(some, some->contexts, &q->symbols);
    return fx_counted_excess(target) + unseen;
}
