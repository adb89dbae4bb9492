/* Changes to a view's index. Each leaves its names indexed. */
#ifndef FX_CORE_MODEL_REARRANGE_H
#define FX_CORE_MODEL_REARRANGE_H

#include "core/base/context.h"
#include "core/model/model.h"

typedef struct {
    const char *const *globs;
    size_t count;
} fx_globs;

/* Any part may be left out. A glob may match a name with or without the stripped prefix. */
typedef struct {
    fx_globs include, exclude;
    const char *strip_prefix, *add_prefix;
} fx_selection;

/* Refuses an omission of the model that the globs do not leave out. */
fx_status fx_view_select(fx_model *view, const fx_selection *selection, const fx_context *ctx,
                         fx_error *err);

/* Replaces every `old`, which is not empty, in every name. */
fx_status fx_view_rename(fx_model *view, const char *old, const char *replacement,
                         const fx_context *ctx, fx_error *err);

/* Checks names and shapes against the reference, and takes its dtypes and order. Positional names
 * become the reference's. With `allow_missing`, the view need not have all its tensors. */
fx_status fx_view_like(fx_model *view, const fx_model *reference, bool allow_missing,
                       fx_error *err);

/* The check alone, of a model that is not changed, and by names only. */
fx_status fx_model_check_like(const fx_model *model, const fx_model *reference, fx_error *err);

/* Names each tensor by fx_positional_name. */
fx_status fx_view_positional(fx_model *view, fx_error *err);
bool fx_model_is_positional(const fx_model *model);
/* True if every name is like layer/weight, as Keras names them. */
bool fx_model_has_layer_names(const fx_model *model);

#endif
