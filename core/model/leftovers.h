/* Older releases of transformers saved tensors that no training changes: masks, positions and a
 * table that T5 never reads. The Hub's files still have them, and today's models do not. */
#ifndef FX_CORE_MODEL_LEFTOVERS_H
#define FX_CORE_MODEL_LEFTOVERS_H

#include "core/model/model.h"

bool fx_tensor_is_leftover(const fx_tensor *tensor);

/* `model`, whose names are indexed, with the leftovers of `template` that it lacks. Both must
 * outlive the result, which is NULL if it lacks none. */
fx_status fx_model_add_leftovers(fx_model **completed, const fx_model *model,
                                 const fx_model *template, fx_error *err);

#endif
