/* A value's context is the sum of the classes of its row and its column, held within a window. */
#ifndef FX_PIPELINES_CODING_CONTEXTS_H
#define FX_PIPELINES_CODING_CONTEXTS_H

#include "pipelines/coding/entropy.h"
#include "pipelines/coding/scales.h"

/* Context 0 is for the sum `lowest` and all below it, and the last for its own and all above. */
typedef struct {
    size_t lowest, size;
} fx_window;

/* The window of at most FX_MAX_CONTEXTS that covers the greatest sums. */
fx_window fx_widest_window(const fx_scales *scales);
void fx_assign_contexts(uint8_t *contexts, const fx_scales *scales, fx_window window);

/* Finds the run of the `symbols`' contexts that is cheapest when those beyond each end of it share
 * its tables. Returns their cost, as fx_entropy_estimate would. A window of one table is spared
 * `stored_bits`, which any other adds to its overhead. */
fx_entropy_cost fx_cheapest_window(const fx_symbols *symbols, double stored_bits, fx_window *part);
/* The same for all the symbols' tables, as they are. */
fx_entropy_cost fx_cost_of_tables(const fx_symbols *symbols, double stored_bits);
/* Leaves the symbols' counts as if only that part of their window had been assigned. */
void fx_narrow_counts(fx_symbols *symbols, fx_window part);

#endif
