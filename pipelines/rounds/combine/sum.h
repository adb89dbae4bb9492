/* The model that a plain difference stands for. */
#ifndef FX_PIPELINES_ROUNDS_COMBINE_SUM_H
#define FX_PIPELINES_ROUNDS_COMBINE_SUM_H

#include "core/model/model.h"

/* It has the tensors of `update`, each added to its namesake in `base`. Floats become doubles, so
 * that a small update on a large base is not rounded before it is averaged. */
fx_status fx_sum_new(fx_model **sum, const fx_model *base, const fx_model *update, fx_error *err);

/* The dtype for an average of such sums, given that of the base: no float is under 32 bits. */
fx_dtype fx_sum_result_dtype(fx_dtype base);

#endif
