/* Arrays without names come in the order in which their framework lists a model's weights. That is
 * the order of a model's file, unless its class has `order_arrays`. */
#ifndef FX_CORE_MODEL_ARRAY_ORDER_H
#define FX_CORE_MODEL_ARRAY_ORDER_H

#include "core/base/context.h"
#include "core/model/model.h"

/* Gives a positional view the names of `file`, which has as many tensors. It fails if they could go
 * in more than one way. Shapes are left for the caller to check. */
fx_status fx_view_name_arrays(fx_model *view, const fx_model *file, fx_error *err);

/* Puts a view with the names of `file`, or some of them, into the order of arrays. If the file does
 * not show that, this warns and changes nothing. */
fx_status fx_view_order_as_arrays(fx_model *view, const fx_model *file, const fx_context *ctx,
                                  fx_error *err);

#endif
