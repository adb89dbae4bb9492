/* Makes a model's tensors those of a template, so that they can take their places. */
#ifndef FX_CORE_MODEL_FIT_H
#define FX_CORE_MODEL_FIT_H

#include "core/base/context.h"
#include "core/model/model.h"

/* Gives the view the template's names, order and dtypes. Nameless arrays go by position. A missing,
 * extra or reshaped tensor is an error, except for a second name of tied weights. */
fx_status fx_view_fit(fx_model *view, const fx_model *template, const fx_context *ctx,
                      fx_error *err);

#endif
