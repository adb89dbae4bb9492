/* The size that a chunk is to have, and by how much a grid misses it. */
#ifndef FX_PIPELINES_CODING_SIZE_TARGET_H
#define FX_PIPELINES_CODING_SIZE_TARGET_H

#include "pipelines/coding/grid.h"

static const double fx_max_overhead_bits = 2;

/* The most bits a value that count against a size of `bits`. A tiny tensor would spend everything
 * on overhead, so past this it goes over its size. */
static inline double fx_charged_overhead(double bits)
{
    return FX_MIN(bits / 2, fx_max_overhead_bits);
}

typedef struct {
    fx_quantized *q;
    float centre;
    double bits, overhead_bits;
    size_t not_finite; /* SIZE_MAX until it is needed. */
} fx_size_target;

/* By how many bits a value the symbols, as they were last counted, are too large. */
double fx_counted_excess(fx_size_target *target);
/* The same at a new step, for a search whose coder is a fx_size_target. The first quantizes the
 * whole chunk, and the second only its excerpt. */
double fx_excess_at(void *coder, float step);
double fx_rough_excess_at(void *coder, float step);

#endif
