/* Quantizes values through the trellis, and finds the levels that its indices stand for. */
#ifndef FX_PIPELINES_CODING_TRELLIS_H
#define FX_PIPELINES_CODING_TRELLIS_H

#include "pipelines/coding/entropy.h"

/* On a coarse grid, even and odd states favour different indices, so it pays to SPLIT each context
 * into a table for each. A reader must then follow the states while it decodes, which is quick only
 * with many trellises side by side. SHARED has few and long ones, which suit a small chunk. */
typedef enum { FX_NO_TRELLIS, FX_TRELLIS_SHARED, FX_TRELLIS_SPLIT } fx_trellis;

typedef struct {
    uint32_t of[FX_MAX_TABLES][FX_PRICED_MAGNITUDES];
} fx_prices;

/* What each index would cost, if it were as common as among these symbols. For a first guess they
 * are those of a plain grid, and after that they come from the trellis itself. */
void fx_trellis_guess_prices(fx_trellis trellis, fx_prices *prices, const fx_symbols *plain);
void fx_trellis_price(fx_trellis trellis, fx_prices *prices, const fx_symbols *symbols);

void fx_trellis_quantize(fx_trellis trellis, const fx_grid *grid, const fx_prices *prices,
                         fx_trellis_run run);
/* `levels` may be `indices`. An escape stays FX_ESCAPE. */
void fx_trellis_levels(fx_trellis trellis, const int32_t *indices, size_t count, int32_t *levels);

/* Decodes all the indices of a chunk, into their levels. `contexts` may be NULL. */
void fx_trellis_decode(fx_trellis trellis, fx_index_decoder *decoder, const uint8_t *contexts,
                       int32_t *levels, size_t count);

#endif
