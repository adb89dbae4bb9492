/* A model whose tensors come from several others, bit for bit. */
#ifndef FX_CORE_MODEL_PATCHWORK_H
#define FX_CORE_MODEL_PATCHWORK_H

#include "core/model/model.h"

/* It has the path, round and metadata of `own`, and no tensors yet. Every model that it reads must
 * outlive it. */
fx_status fx_patchwork_new(fx_model **patchwork, const fx_model *own, fx_error *err);
/* Appends a tensor of `source`. If that is NULL, the tensor reads as zeros. */
fx_status fx_patchwork_add(fx_model *patchwork, const fx_model *source, const fx_tensor *tensor,
                           fx_error *err);
/* True for a tensor of a patchwork, or of a view of one, that does not come from its own model. */
bool fx_tensor_is_borrowed(const fx_model *model, const fx_tensor *tensor);

/* `part`, with the tensors of `whole` that it lacks, in the order of `whole`. Any that only `part`
 * has come last. All three have their names indexed. */
fx_status fx_model_complete(fx_model **completed, const fx_model *part, const fx_model *whole,
                            fx_error *err);

#endif
