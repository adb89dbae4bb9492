/* A model seen differently. A view starts with the tensors of its base; its owner may then rename,
 * reorder or drop them, or change their dtype, and reads are cast to match. */
#ifndef FX_CORE_MODEL_VIEW_H
#define FX_CORE_MODEL_VIEW_H

#include "core/base/context.h"
#include "core/model/model.h"

/* The base must outlive the view. */
fx_status fx_view_new(fx_model **view, const fx_model *base, fx_error *err);

/* The same, with just one of its tensors. */
fx_status fx_view_of_tensor(fx_model **view, const fx_model *base, const fx_tensor *tensor,
                            fx_error *err);
/* Adds a tensor of the base to a view whose `count` was lowered, and returns it there. */
fx_tensor *fx_view_append(fx_model *view, const fx_tensor *tensor);

/* Casts may then only round floats: a read fails if a finite value would become infinite, an
 * integer would change, or a fraction would become an integer. Counters may be rounded. */
void fx_view_refuse_overflow(fx_model *view);
/* The same, and a float may not be rounded either. */
void fx_view_refuse_rounding(fx_model *view);

/* The model directly beneath. */
const fx_model *fx_view_base(const fx_model *view);
/* Moves a model and a tensor of it down through any views. Returns true if one of them casts it. */
bool fx_view_trace(const fx_model **model, const fx_tensor **tensor);
/* The reader beneath any views. */
fx_reader *fx_view_source(fx_reader *reader);

/* After reading: one warning for each tensor in which a cast changed a value. */
void fx_view_report_casts(const fx_model *view, const fx_context *ctx);

#endif
