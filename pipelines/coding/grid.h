/* Fits a uniform grid to one chunk, for a size or for an error. Only IEEE arithmetic is used:
 * every machine picks the same grid. */
#ifndef FX_PIPELINES_CODING_GRID_H
#define FX_PIPELINES_CODING_GRID_H

#include "pipelines/coding/contexts.h"
#include "pipelines/coding/excerpt.h"

/* A grid's pulls are stored in so many parts of a step. */
enum { FX_PULL_PARTS = 256 };

static inline bool fx_can_quantize(fx_dtype dtype)
{
    return fx_dtype_is_float(dtype) && fx_dtype_size(dtype) > 1;
}

/* The caller sets the first group and the grid's dither. fx_quantized_prepare and a fit set the
 * rest. */
typedef struct {
    fx_dtype dtype;
    const uint8_t *stored; /* The values in that dtype. */
    const void *base;      /* Optional, in that dtype too. */
    const float *values;   /* What to quantize, from fx_update_floats. */
    size_t count;
    bool modelled; /* It may have contexts, a dead zone and pulls, which version 1 lacks. */
    int32_t
        *levels; /* Optional, if it is modelled: room for `count`, which lets it try the trellis. */

    fx_grid grid;
    fx_scales scales;
    fx_window window;
    fx_excerpt excerpt;
    int32_t *indices;
    uint8_t *tokens, *contexts;
    fx_symbols symbols; /* Over those three. */
} fx_quantized;

/* Finds room for a fit to the given chunk. Returns false if memory ran out. */
bool fx_quantized_prepare(fx_quantized *q, const fx_tensor *tensor, uint64_t chunk,
                          fx_scratch *scratch);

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
 * whole chunk's. Through a trellis, `first` is 0. What it stores for an escape is meaningless. */
void fx_grid_restore(const fx_grid *grid, const int32_t *indices, size_t first, size_t count,
                     fx_dtype dtype, const void *base, void *values);

#endif
