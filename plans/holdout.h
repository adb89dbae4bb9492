/* Tensors that OpenFL's sites keep to themselves. The aggregator saves a model only once it has a
 * new value for every tensor of the init file, so one of these there stops it from ever saving.
 * fx's own aggregator carries them along, so with that there are none. */
#ifndef FX_PLANS_HOLDOUT_H
#define FX_PLANS_HOLDOUT_H

#include "core/model/model.h"
#include "plans/plan.h"

typedef enum {
    FX_HOLDOUT_NONE,
    FX_HOLDOUT_BY_NAME, /* The plan asks for it, though PyTorch's runner overrides the plan. */
    FX_HOLDOUT_BY_DTYPE
} fx_holdout;

/* The surest reason why sites will not send some tensor of `model`. If there is one, `problem`
 * names the tensors and says what to do about the init file at `path`. */
fx_holdout fx_find_holdouts(const fx_plan *plan, const fx_model *model, const char *path,
                            fx_error *problem);

#endif
