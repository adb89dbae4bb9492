/* PyTorch stores tied weights under each of their names, and safetensors under only one. */
#ifndef FX_CORE_MODEL_TIES_H
#define FX_CORE_MODEL_TIES_H

#include "core/base/context.h"
#include "core/model/model.h"

/* Whether two tensors of a model have the same dtype, shape and bits. */
fx_status fx_tensors_equal(const fx_model *model, const fx_tensor *a, const fx_tensor *b,
                           bool *same, const fx_context *ctx, fx_error *err);

/* Adds each name that `other` ties to a tensor of the view. Two tensors are tied if their file says
 * so. Where it cannot, equal matrices are tied if they explain all that the view lacks. */
fx_status fx_view_add_ties(fx_model *view, const fx_model *other, fx_error *err);

#endif
