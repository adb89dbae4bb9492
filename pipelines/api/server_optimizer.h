/* One step of a caller's optimizer. */
#ifndef FX_PIPELINES_API_SERVER_OPTIMIZER_H
#define FX_PIPELINES_API_SERVER_OPTIMIZER_H

#include "pipelines/api/fx.h"
#include "pipelines/rounds/combine/aggregate.h"

/* Locks the optimizer, and gives the stepped model. Call `end` even after a failure. */
fx_status fx_server_optimizer_begin(fx_server_optimizer *optimizer, fx_model *aggregate,
                                    const fx_model *base, const fx_model **stepped,
                                    const fx_context *ctx, fx_error *err);
/* Frees the stepped model, and unlocks. The moments advance only if `st` and the result are OK. */
fx_status fx_server_optimizer_end(fx_server_optimizer *optimizer, fx_status st,
                                  const fx_context *ctx, fx_error *err);

#endif
