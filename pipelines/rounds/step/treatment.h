/* Which tensors an optimizer may step. */
#ifndef FX_PIPELINES_ROUNDS_STEP_TREATMENT_H
#define FX_PIPELINES_ROUNDS_STEP_TREATMENT_H

#include "pipelines/rounds/combine/aggregate.h"

/* Fills a flag of each kind for each tensor of the aggregate. A tensor that `may_be_variance` is
 * stepped as a weight, but must stay positive in case it is none. */
fx_status fx_choose_treatments(fx_model *aggregate, const fx_model *base, bool *is_stepped,
                               bool *may_be_variance, const fx_context *ctx, fx_error *err);

#endif
