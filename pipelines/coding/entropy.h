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

enum { FX_MAX_TABLES = 16 };

/* All zero gives one table, and the lanes that the number of symbols implies. */
typedef struct {
    size_t lanes;
    const uint8_t *contexts; /* Optional, for indices: the table of each. */
    size_t tables;
} fx_entropy_layout;

/* The lanes worth their bytes for `count` symbols that take about `bits` each. */
size_t fx_lanes_worth(size_t count, double bits);

/* What to code. For bytes, `indices` is NULL. `count` is 1 to twice FX_CHUNK_VALUES. */
typedef struct {
    const uint8_t *tokens;
    const int32_t *indices;
    size_t count;
    fx_token_counts counts;
    fx_entropy_layout layout;
    fx_token_counts *counts_in; /* With contexts: for each table. */
} fx_symbols;

/* Fills in `counts`, and with contexts `counts_in`. */
void fx_count_tokens(fx_symbols *symbols);

/* What encoding would take, in bits: the symbols themselves, and the table and states. */
typedef struct {
    double payload, overhead;
} fx_entropy_cost;
/* With one table, whatever the contexts. It is the sum of the two that follow. */
fx_entropy_cost fx_entropy_estimate(const fx_symbols *symbols);
fx_entropy_cost fx_table_cost(const fx_token_counts *counts, bool of_indices);
double fx_states_cost(const fx_symbols *symbols);
/* True if that estimate is under `size` bytes. */
bool fx_entropy_likely_fits(const fx_symbols *symbols, size_t size);

/* Appends to `out`, or sets `fits` to false. */
fx_status fx_entropy_encode(const fx_symbols *symbols, fx_room *out, bool *fits,
                            fx_scratch *scratch, fx_error *err);

/* Both leave `stored` just after what was coded, and return false if that is malformed.
 * `may_escape` is false if no index is FX_ESCAPE. `slots` is room for FX_RANS_SLOTS a table. */
bool fx_entropy_decode_bytes(fx_cursor *stored, uint8_t *bytes, size_t count);
bool fx_entropy_decode_indices(fx_cursor *stored, fx_entropy_layout layout, uint32_t *slots,
                               int32_t *indices, size_t count, bool *may_escape);

#endif
