/* Each trial of a step is a whole pass through the trellis. */
#include "pipelines/coding/trellis_search.h"

#include <math.h>

#include "pipelines/coding/trellis.h"

typedef struct {
    fx_size_target *target;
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
    fx_set_grid(q, step, 0);
    fx_trellis_quantize(&q->grid, &t->prices, q->symbols.layout.contexts, q->values, q->count,
                        q->indices, q->tokens);
    fx_count_tokens(&q->symbols);
    return t->excess = fx_counted_excess(t->target);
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

void fx_try_trellis(fx_size_target *target, fx_step_search search)
{
    fx_quantized *q = target->q;
    fx_grid plain = q->grid;
    fx_fit_pulls(q, q->indices);
    double plain_error = squared_error(q, q->indices), plain_excess = fx_counted_excess(target);

    trellis_search t = {.target = target};
    search.excess_at = trellis_excess_at;
    search.rough_excess_at = NULL;
    search.coder = &t;
    search.guess = fx_float_bits(plain.step * trellis_step_share(target->bits));
    q->grid = (fx_grid){.trellis = true};
    fx_step_search_run(&search);
    fx_trellis_levels(&(fx_trellis_states){0}, q->indices, q->count, q->levels);
    fx_fit_pulls(q, q->levels);
    if (t.excess <= fmax(plain_excess, 0) && squared_error(q, q->levels) < plain_error)
        return;
    q->grid = plain;
    fx_excess_at(target, plain.step);
}
