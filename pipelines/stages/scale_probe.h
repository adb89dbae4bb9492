/* Foresees what contexts would save on a model, from a few of its chunks. */
#ifndef FX_PIPELINES_STAGES_SCALE_PROBE_H
#define FX_PIPELINES_STAGES_SCALE_PROBE_H

#include "pipelines/stage.h"

typedef bool fx_tensor_filter(const fx_step *step, const fx_tensor *tensor);

/* In bits a value, over the largest tensors for which `stays_exact` is false, if they take `bits`.
 * What cannot be read saves nothing: the pack that follows will report it. */
double fx_probe_scales(const fx_model *model, const fx_step *step, fx_tensor_filter *stays_exact,
                       double bits);

#endif
