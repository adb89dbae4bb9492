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

/* The same with `allow_missing`, but the view keeps its dtypes. */
fx_status fx_view_take_names(fx_model *view, const fx_model *reference, fx_error *err);
/* Takes [1] for [], or the reverse, where the reference has that. */
void fx_view_match_scalars(fx_model *view, const fx_model *reference);

/* True for a proto that has the first tensors of `whole`, in order, and then ends. No other file
 * can end between two tensors, and seem whole. */
bool fx_model_stops_short(const fx_model *model, const fx_model *whole);
fx_status fx_model_check_has_values(const fx_model *model, fx_error *err);

/* The check alone, of a model that is not changed, and by names only. */
fx_status fx_model_check_like(const fx_model *model, const fx_model *reference, fx_error *err);

/* Names each tensor by fx_positional_name. */
fx_status fx_view_positional(fx_model *view, fx_error *err);
bool fx_model_is_positional(const fx_model *model);
/* True if every name is like layer/weight, as Keras names them. */
bool fx_model_has_layer_names(const fx_model *model);

/* Arrays without names come in the order in which their framework lists a model's weights. That is
 * the order of a model's file, unless its class has `order_arrays` or it was sorted by name. */

/* Gives a positional view the names of `file`, which has as many tensors. It fails if they could go
 * in more than one way. Shapes are left for the caller to check. */
fx_status fx_view_name_arrays(fx_model *view, const fx_model *file, fx_error *err);

/* Puts a view with the names of `file`, or some of them, into the order of arrays. It fails if the
 * file does not show that, and the shapes of `arrays`, a positional model or NULL, do not either.
 */
fx_status fx_view_order_as_arrays(fx_model *view, const fx_model *file, const fx_model *arrays,
                                  fx_error *err);

/* After fx_view_like: if a cast to a narrower float would round a value, all such casts give
 * float32, or keep float64. `rounded` is set to the view's tensor that showed it, or to NULL. */
fx_status fx_view_keep_precision(fx_model *view, const fx_tensor **rounded, const fx_context *ctx,
                                 fx_error *err);

/* Removes the differences from a template that lose nothing: second names of tied weights,
 * leftovers, and what transformers renames. */
fx_status fx_view_reconcile(fx_model *view, const fx_model *template, const fx_context *ctx,
                            fx_error *err);

/* Gives the view the template's names, order and dtypes. Nameless arrays go by position. A missing,
 * extra or reshaped tensor is an error. */
fx_status fx_view_fit(fx_model *view, const fx_model *template, fx_error *err);

#endif
