/* Settles what each tensor is for: by the user's word, then by its name and dtype, then by its
 * place. Every model's index has the roles that names and dtypes give. Where place may matter,
 * call fx_roles_settle, once: copies and views of the tensors then keep what it decided. */
#ifndef FX_CORE_MODEL_ROLES_H
#define FX_CORE_MODEL_ROLES_H

#include "core/model/model.h"

/* Finds batch norm among numbered tensors. To tell it from other vectors, this reads the first
 * chunk of a few of them in `values`: the model itself, or the base of its round. Nothing is read
 * for a model whose tensors have names. If `values` is NULL, only a batch norm with an integer
 * counter is found. The names of both models must be indexed. */
fx_status fx_roles_settle(fx_model *model, const fx_model *values, fx_error *err);

/* Overrules the above with the user's "GLOB=ROLE". A glob that matches nothing is refused. */
fx_status fx_roles_state(fx_model *model, const char *statement, fx_error *err);

/* True if at most one axis is longer than 1, as in [64] and [1, 64, 1, 1]. */
bool fx_tensor_is_vector(const fx_tensor *tensor);

#endif
