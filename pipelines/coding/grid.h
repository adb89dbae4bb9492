/* One chunk on a uniform grid. grid_fit.h chooses the grid. */
#ifndef FX_PIPELINES_CODING_GRID_H
#define FX_PIPELINES_CODING_GRID_H

#include "pipelines/coding/contexts.h"
#include "pipelines/coding/excerpt.h"
#include "pipelines/coding/lifts.h"
#include "pipelines/coding/trellis.h"

/* A grid's pulls are stored in so many parts of a step. */
enum { FX_PULL_PARTS = 256 };
/* What contexts add to a chunk's form, besides their classes. */
enum { FX_CONTEXT_HEADER_BYTES = 6 };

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
    bool tries_trellis;
    bool keeps_signs; /* No dither or trellis may move a value further than it changed. */

    fx_grid grid;
    float worst_error; /* Of any value, from fx_fit_size. It is 0 if no bound is known. */
    fx_lifts lifts;
    fx_trellis trellis;
    fx_scales scales;
    fx_window window; /* Of size 0 if there are no contexts. */
    fx_excerpt excerpt;
    int32_t *indices, *levels; /* Without a trellis they are the same. */
    uint8_t *tokens, *contexts;
    fx_symbols symbols;
    struct {
        int32_t *levels;
        uint8_t *rows;
    } trellis_room;
} fx_quantized;

/* Finds room for a fit to the given chunk. Returns false if memory ran out. */
bool fx_quantized_prepare(fx_quantized *q, const fx_tensor *tensor, uint64_t chunk,
                          fx_scratch *scratch);

/* The step and its inverse must both be normal numbers. */
float fx_clamp_step(const fx_quantized *q, double step);
void fx_set_grid(fx_quantized *q, float step, float centre);
/* Sets the grid, and fills in the indices and tokens. It does not count them. */
void fx_quantize_at(fx_quantized *q, float step, float centre);

/* With contexts and no trellis, `part` receives the window of them that costs least. */
fx_entropy_cost fx_symbols_cost(const fx_quantized *q, const fx_symbols *symbols, fx_window *part);
double fx_escape_bits(const fx_symbols *symbols, fx_dtype dtype);

/* Of a sample that is the same for every grid. */
double fx_squared_error(const fx_quantized *q);

/* Two ways to bring the restored values closer, once the tokens are settled and counted. */
void fx_shorten_step(fx_quantized *q);
void fx_fit_pulls(fx_quantized *q);

/* Turns levels back into values of `dtype`, on top of `base` unless that is NULL, which is the
 * whole chunk's. What it stores for an escape is meaningless. */
void fx_grid_restore(const fx_grid *grid, const fx_lifts *lifts, const int32_t *levels,
                     size_t first, size_t count, fx_dtype dtype, const void *base, void *values);

#endif
