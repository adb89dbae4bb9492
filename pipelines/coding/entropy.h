/* The entropy coder: a table of frequencies, then rANS. It codes bytes, or the quantizer's indices.
 * Under 200 tokens keep those near their entropy at any rate, outliers included. */
#ifndef FX_PIPELINES_CODING_ENTROPY_H
#define FX_PIPELINES_CODING_ENTROPY_H

#include "core/kernels/kernels.h"
#include "pipelines/stage.h"

/* Unlike libm's, the same to the last bit on every machine. `x` is positive and normal. */
double fx_exact_log2(double x);

typedef struct {
    uint32_t of[FX_TOKEN_COUNT];
} fx_token_counts;

/* What to code. For bytes, `indices` is NULL. `count` is 1 to twice FX_CHUNK_VALUES. */
typedef struct {
    const uint8_t *tokens;
    const int32_t *indices;
    size_t count;
    fx_token_counts counts;
} fx_symbols;

/* Fills in `counts`. */
void fx_count_tokens(fx_symbols *symbols);

/* What encoding would take, in bits: the symbols themselves, and the table and states. */
typedef struct {
    double payload, overhead;
} fx_entropy_cost;
fx_entropy_cost fx_entropy_estimate(const fx_symbols *symbols);

/* Appends to `out`, or sets `fits` to false. */
fx_status fx_entropy_encode(const fx_symbols *symbols, fx_room *out, bool *fits,
                            fx_scratch *scratch, fx_error *err);

/* Both leave `stored` just after what was coded, and return false if that is malformed.
 * `may_escape` is false if no index is FX_ESCAPE. */
bool fx_entropy_decode_bytes(fx_cursor *stored, uint8_t *bytes, size_t count);
bool fx_entropy_decode_indices(fx_cursor *stored, int32_t *indices, size_t count, bool *may_escape);

#endif
