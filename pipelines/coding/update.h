/* What the quantizer works on: a chunk's values, less the base, plus what earlier packs lost. */
#ifndef FX_PIPELINES_CODING_UPDATE_H
#define FX_PIPELINES_CODING_UPDATE_H

#include "core/base/scratch.h"
#include "core/model/dtype.h"

typedef struct {
    fx_dtype dtype; /* A float of 16 bits or more. */
    size_t count;
    const void *values;
    const void *base;      /* Optional. */
    const float *residual; /* Optional. */
} fx_update;

/* The values alone, with NaN for any that a float cannot stand in for. NULL if memory ran out. */
const float *fx_as_floats(const void *values, fx_dtype dtype, size_t count, fx_scratch *scratch);

/* The floats to quantize, given the values' own. NaN marks each that must stay exact. A mask that
 * is as in the base needs no mark, unless the grid is `dithered`. NULL if memory ran out. */
const float *fx_update_floats(const fx_update *update, const float *floats, bool dithered,
                              fx_scratch *scratch);

/* A copy of the `changes` from that, which also marks each of the `floats` that a plain grid could
 * bring near zero. NULL if memory ran out. */
const float *fx_spare_small_values(const float *changes, const float *floats, size_t count,
                                   fx_scratch *scratch);

/* Stores the base plus `changes`, for at most FX_BLOCK values. */
void fx_add_to_base(void *values, const void *base, const float *changes, fx_dtype dtype,
                    size_t count);

/* Adds to `residual` by how much the `restored` values fall short. */
void fx_add_loss(float *residual, const fx_update *update, const void *restored);

float fx_largest_value(fx_dtype dtype);

#endif
