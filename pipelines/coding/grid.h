/* Fits a uniform grid to one chunk, for a size or for an error. Each chunk has its own grid, so
 * packing is a single pass. Only IEEE arithmetic is used: every machine picks the same grid. */
#ifndef FX_PIPELINES_CODING_GRID_H
#define FX_PIPELINES_CODING_GRID_H

#include "pipelines/coding/entropy.h"

/* The bytes that a grid takes in a chunk, with the byte that announces it. */
static inline size_t fx_grid_header_size(const fx_grid *grid)
{
    return 1 + 4 + 3 + (grid->dithered ? 4 : 0);
}

/* The caller sets the first group and the grid's dither; a fit sets the rest. */
typedef struct {
    fx_dtype dtype;
    const uint8_t *stored; /* The values in that dtype. */
    const void *base;      /* Optional, in that dtype too. */
    const float *values;   /* What to quantize, from fx_update_floats. */
    size_t count;
    int32_t *indices;
    uint8_t *tokens;

    fx_grid grid;
    fx_symbols symbols; /* Over `indices` and `tokens`. */
} fx_quantized;

typedef struct {
    bool bits_to_spare; /* Even the finest grid of all takes less. */
    bool too_narrow;    /* The values differ by less than a float around them can show. */
    double shortfall;   /* Decibels, if a typical value comes out far worse than `bits` suggests. */
} fx_fit;

/* The finest grid that takes `bits` a value, when `overhead` bytes are counted too. */
fx_fit fx_fit_size(fx_quantized *q, double bits, size_t overhead);
/* A grid whose own error is at most `aim`. A value that would end further than `max_error` from
 * where it was, escapes. */
void fx_fit_error(fx_quantized *q, double aim, double max_error);

/* Turns indices back into values of `dtype`, on top of `base` unless that is NULL, which is the
 * whole chunk's. What it stores for an escape is meaningless. */
void fx_grid_restore(const fx_grid *grid, const int32_t *indices, size_t first, size_t count,
                     fx_dtype dtype, const void *base, void *values);

#endif
