/* The quantizer's entropy coder. An index is a token, coded by rANS, and then its low bits, stored
 * as they are. A few hundred tokens thus stay near the entropy at any rate, outliers included. */
#ifndef FX_PIPELINES_ENTROPY_H
#define FX_PIPELINES_ENTROPY_H

#include "core/kernels/kernels.h"
#include "pipelines/stage.h"

typedef struct {
    uint32_t of[FX_TOKEN_COUNT];
} fx_token_counts;

void fx_count_tokens(fx_token_counts *counts, const uint16_t *tokens, size_t count);

/* What encoding would take, in bits: the indices themselves, and the table and states. */
typedef struct {
    double payload, overhead;
} fx_entropy_cost;

fx_entropy_cost fx_entropy_estimate(const fx_token_counts *counts);

/* Appends to `out`, or sets `fits` to false. `count` is 1 to FX_CHUNK_VALUES. */
fx_status fx_entropy_encode(const int32_t *indices, const uint16_t *tokens, size_t count,
                            const fx_token_counts *counts, fx_room *out, bool *fits,
                            fx_scratch *scratch, fx_error *err);
/* Leaves `stored` just after the coded indices. `may_escape` is false if none is FX_ESCAPE. */
fx_status fx_entropy_decode(fx_cursor *stored, int32_t *indices, size_t count, bool *may_escape,
                            fx_scratch *scratch, fx_error *err);

/* Unlike libm's, the same to the last bit on every machine. `x` is positive and normal. */
double fx_log2(double x);

#endif
