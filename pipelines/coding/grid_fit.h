/* Fits a uniform grid to one chunk, for a size or for an error. Only IEEE arithmetic is used:
 * every machine picks the same grid. */
#ifndef FX_PIPELINES_CODING_GRID_FIT_H
#define FX_PIPELINES_CODING_GRID_FIT_H

#include "pipelines/coding/grid.h"

typedef struct {
    bool bits_to_spare; /* Even the finest grid of all takes less. */
    bool needs_exact;   /* No grid will do, as when values differ by less than a float can show. */
    double excess;      /* By so many bits a value the grid is too large, or else too small. */
} fx_fit;

/* The finest grid that takes `bits` a value, when `overhead` bytes are counted too. */
fx_fit fx_fit_size(fx_quantized *q, double bits, size_t overhead);
/* A grid so coarse that it stores only what must escape. */
void fx_fit_nothing(fx_quantized *q);
/* A grid whose own error is at most `aim`. A value that would end further than `max_error` from
 * where it was, escapes. */
void fx_fit_error(fx_quantized *q, double aim, double max_error);

#endif
