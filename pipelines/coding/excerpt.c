/* Takes one run of values in every few, and multiplies its counts up again. */
#include "pipelines/coding/excerpt.h"

#include <math.h>

enum {
    RUN = 16,          /* A line of the cache. */
    ONE_IN = 13,       /* A prime, so that the runs do not follow a column of a matrix. */
    FEWEST_RUNS = 256, /* With fewer, the counts of a context are mostly chance. */
};

bool fx_excerpt_init(fx_excerpt *excerpt, size_t count, fx_scratch *scratch)
{
    size_t runs = count / ONE_IN / RUN, size = runs * RUN;
    *excerpt = (fx_excerpt){0};
    if (runs < FEWEST_RUNS)
        return true;
    float *values = fx_scratch_push(scratch, size * (sizeof(float) + sizeof(int32_t) + 2));
    if (!values)
        return false;
    int32_t *indices = (void *)(values + size);
    uint8_t *tokens = (void *)(indices + size);
    *excerpt = (fx_excerpt){size, values, indices, tokens, tokens + size};
    return true;
}

void fx_excerpt_take(fx_excerpt *excerpt, const float *values, const uint8_t *contexts)
{
    for (size_t i = 0; i < excerpt->count; i += RUN) {
        memcpy(excerpt->values + i, values + i * ONE_IN, RUN * sizeof *values);
        if (contexts)
            memcpy(excerpt->contexts + i, contexts + i * ONE_IN, RUN);
    }
}

/* Returns how many tokens occur. */
static unsigned multiply_up(fx_token_counts *counts)
{
    unsigned occurring = 0;
    for (size_t t = 0; t < FX_TOKEN_COUNT; t++) {
        counts->of[t] *= ONE_IN;
        occurring += counts->of[t] != 0;
    }
    return occurring;
}

double fx_excerpt_count(const fx_excerpt *excerpt, const uint8_t *tables, fx_symbols *whole)
{
    fx_symbols part = *whole; /* The two share the counts of their contexts. */
    part.count = excerpt->count;
    part.tokens = excerpt->tokens;
    part.layout.contexts = whole->layout.contexts ? tables : NULL;
    fx_count_tokens(&part);
    whole->counts = part.counts;
    unsigned together = multiply_up(&whole->counts), apart = 0;
    for (size_t k = 0; whole->layout.contexts && k < whole->layout.tables; k++)
        apart += multiply_up(&whole->counts_in[k]);
    /* Miller and Madow's correction. */
    return FX_MAX(together, apart) * M_LOG2E / (2 * (double)excerpt->count);
}
