/* Parts of a model that hold tensors and that fx cannot read. A reader notes them and goes on, so
 * that the rest can be listed, or saved by a user who excludes them. */
#ifndef FX_CORE_MODEL_OMISSION_H
#define FX_CORE_MODEL_OMISSION_H

#include "core/base/context.h"
#include "core/model/model.h"

struct fx_omission {
    const char *name, *cause, *remedy;
};

/* `cause` is a clause about "it", and `remedy` a step that would make it readable. */
fx_status fx_model_omit(fx_model *model, fx_omission omission, fx_error *err);

fx_status fx_omission_refuse(const fx_omission *omission, fx_error *err);
void fx_model_warn_of_omissions(const fx_model *model, const fx_context *ctx);

#endif
