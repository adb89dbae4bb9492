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

/* A trellis may have two tables for each context. */
enum { FX_MAX_CONTEXTS = 16, FX_MAX_TABLES = 2 * FX_MAX_CONTEXTS };

/* All zero gives one table, and the lanes that the number of symbols implies. */
typedef struct {
    size_t lanes;
    const uint8_t *contexts; /* Optional, for indices: the table of each. */
    size_t tables;
} fx_entropy_layout;

static inline size_t fx_tables_in(fx_entropy_layout layout)
{
    return FX_MAX(layout.tables, (size_t)1);
}

/* The lanes worth their bytes for `count` symbols that take about `bits` each. */
size_t fx_lanes_worth(size_t count, double bits);

/* What to code. For bytes, `indices` is NULL. `count` is 1 to FX_CHUNK_VALUES, or for bytes twice
 * that. */
typedef struct {
    const uint8_t *tokens;
    const int32_t *indices;
    size_t count;
    fx_token_counts counts;
    fx_entropy_layout layout;
    fx_token_counts *counts_in; /* With contexts: for each table. */
} fx_symbols;

static inline const fx_token_counts *fx_counts_in(const fx_symbols *symbols, size_t table)
{
    return symbols->layout.contexts ? &symbols->counts_in[table] : &symbols->counts;
}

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
/* For bytes: true if that estimate is under `size`. */
bool fx_entropy_likely_fits(const fx_symbols *symbols, size_t size);

/* Appends to `out`, or sets `fits` to false. */
fx_status fx_entropy_encode(const fx_symbols *symbols, fx_room *out, bool *fits,
                            fx_scratch *scratch, fx_error *err);

/* Leaves `stored` just after what was coded. Returns false if that is malformed. */
bool fx_entropy_decode_bytes(fx_cursor *stored, uint8_t *bytes, size_t count);

/* Decodes indices in parts, so that the tables of one part may depend on the parts before. */
typedef struct {
    fx_cursor *stored;
    uint32_t *slots; /* Room for FX_RANS_SLOTS a table. The caller sets these two. */
    fx_rans coder;
    bool may_escape; /* If not, no index is FX_ESCAPE. */
} fx_index_decoder;

/* The first and the last return false if the data is malformed. Each part but the last is a
 * multiple of the lanes, and `tables` has the table of each index, or is NULL if there is one. */
bool fx_index_decoder_begin(fx_index_decoder *d, fx_entropy_layout layout, size_t count);
void fx_index_decoder_take(fx_index_decoder *d, const uint8_t *tables, int32_t *indices,
                           size_t count);
bool fx_index_decoder_end(const fx_index_decoder *d);

#endif
