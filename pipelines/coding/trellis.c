/* The kernels take whole rows of lanes. The few values after those have the even levels. */
#include "pipelines/coding/trellis.h"

#include <math.h>

/* The squared error, in steps, that a bit is worth: 2 ln 2 times the error of a fine trellis. */
static const double worth_of_a_bit = 0.38;

void fx_trellis_price(fx_prices *prices, const fx_symbols *symbols)
{
    bool has_contexts = symbols->layout.contexts;
    for (size_t k = 0; k < (has_contexts ? symbols->layout.tables : 1); k++) {
        const uint32_t *of = has_contexts ? symbols->counts_in[k].of : symbols->counts.of;
        double price = 0;
        for (int32_t size = 0; size < FX_TRELLIS_PRICES; size++) {
            /* Where counts are thin or flat, their noise must not draw values outward. */
            double count = (of[fx_token_of(size)] + of[fx_token_of(-size)]) / 2.0 + 0.5;
            double own = worth_of_a_bit * (fx_exact_log2(of[0] + 0.5) - fx_exact_log2(count));
            price = size > 1 ? fmax(price, own) : size ? own : 0;
            prices->of[k * FX_TRELLIS_PRICES + (size_t)size] = (float)price;
        }
    }
}

void fx_trellis_quantize(const fx_grid *grid, const fx_prices *prices, const uint8_t *contexts,
                         const float *values, size_t count, int32_t *indices, uint8_t *tokens)
{
    size_t whole = count - count % FX_TRELLIS_LANES;
    fx_grid even = {.step = 2 * grid->step, .limit = grid->limit};
    fx_kernel()->trellis_search(grid, prices->of, contexts, values, whole, indices, tokens);
    fx_kernel()->quantize(&even, values + whole, 0, count - whole, indices + whole, tokens + whole);
}

void fx_trellis_levels(fx_trellis_states *states, const int32_t *indices, size_t count,
                       int32_t *levels)
{
    size_t whole = count - count % FX_TRELLIS_LANES;
    fx_kernel()->trellis_levels(states->of, indices, whole, levels);
    for (size_t i = whole; i < count; i++)
        levels[i] = (int32_t)(2 * (uint32_t)indices[i]);
}
