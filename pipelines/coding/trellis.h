/* Quantizes a chunk through the trellis, and finds the levels that its indices stand for. */
#ifndef FX_PIPELINES_CODING_TRELLIS_H
#define FX_PIPELINES_CODING_TRELLIS_H

#include "pipelines/coding/entropy.h"

typedef struct {
    float of[FX_MAX_TABLES * FX_TRELLIS_PRICES];
} fx_prices;

/* What each index would cost, if it were as common as it is among these symbols. */
void fx_trellis_price(fx_prices *prices, const fx_symbols *symbols);

void fx_trellis_quantize(const fx_grid *grid, const fx_prices *prices, const uint8_t *contexts,
                         const float *values, size_t count, int32_t *indices, uint8_t *tokens);

/* Starts as {0}. */
typedef struct {
    int32_t of[FX_TRELLIS_LANES];
} fx_trellis_states;

/* A chunk may come in parts, all but the last a multiple of FX_TRELLIS_LANES. */
void fx_trellis_levels(fx_trellis_states *states, const int32_t *indices, size_t count,
                       int32_t *levels);

#endif
