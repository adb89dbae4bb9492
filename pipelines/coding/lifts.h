/* One step would erase a chunk's small rows and columns. So those are lifted: multiplied by a power
 * of two before the grid, and divided after it. A value has the greater of its two lifts. */
#ifndef FX_PIPELINES_CODING_LIFTS_H
#define FX_PIPELINES_CODING_LIFTS_H

#include "pipelines/coding/scales.h"

/* The classes are lifts, in octaves. All zero is no lift at all. */
typedef fx_scales fx_lifts;

/* The greatest lift is for lines of zeros: whatever the grid makes of them, they come back zero. */
enum { FX_LIFT_OF_ZEROS = 127 };

/* Lays out the rows and columns of a chunk, with none lifted. Returns false if memory ran out. */
bool fx_lifts_init(fx_lifts *lifts, const fx_tensor *tensor, uint64_t chunk, fx_scratch *scratch);
/* The values in each row that may be lifted. */
uint64_t fx_line_length(const fx_tensor *tensor);
/* False for a vector, which is one row and has no columns. */
bool fx_has_columns(const fx_tensor *tensor);

static inline bool fx_lifts_any(const fx_lifts *lifts)
{
    return lifts->rows.used || lifts->columns.used;
}

/* What the lifts take to store, as an estimate. */
double fx_lifts_bits(const fx_lifts *lifts);

/* In place, for `count` values from the chunk's `first`. */
void fx_lift(const fx_lifts *lifts, size_t first, size_t count, float *values);
void fx_lower(const fx_lifts *lifts, size_t first, size_t count, float *values);

#endif
