/* PyTorch stores tied weights under each of their names, and safetensors under only one. */
#ifndef FX_CORE_MODEL_TIES_H
#define FX_CORE_MODEL_TIES_H

#include "core/base/context.h"
#include "core/model/model.h"

/* The position of the first tensor that is tied to this one, by an array like `fx_model.twins`. */
static inline size_t fx_first_twin(const size_t *twins, size_t position)
{
    return twins ? twins[position] : position;
}

/* Makes such an array for any model, a view included. It is NULL if nothing is tied. */
fx_status fx_ties_find(size_t **twins, const fx_model *model, fx_arena *arena, fx_error *err);

/* The next three are for a model that has all its tensors, and is no view. */
fx_status fx_model_tie(fx_model *model, size_t twin, size_t first, fx_error *err);
/* Ties the tensors of one dtype and shape whose `detail` is the same, and not NULL. */
fx_status fx_model_tie_by_detail(fx_model *model, fx_error *err);
/* For a model that computes each tensor alike from its namesakes in `inputs`, of which any may be
 * NULL. A tie in one of those is kept if all the others have equal values there. */
fx_status fx_model_inherit_ties(fx_model *model, const fx_model *const *inputs, size_t count,
                                const fx_context *ctx, fx_error *err);

/* Whether two tensors of a model have the same dtype, shape and bits. */
fx_status fx_tensors_equal(const fx_model *model, const fx_tensor *a, const fx_tensor *b,
                           bool *same, const fx_context *ctx, fx_error *err);

/* Adds each name that `other` ties to a tensor of the view. Two tensors are tied if their file says
 * so. Where it cannot, equal matrices are tied if they explain all that the view lacks. */
fx_status fx_view_add_ties(fx_model *view, const fx_model *other, fx_error *err);

#endif
