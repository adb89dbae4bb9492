/* One round of federated learning. The command, the C API and Python all fill in one request:
 *
 *     base, sites, state -> screen -> combine -> step -> next model, report, next state
 */
#ifndef FX_PIPELINES_ROUNDS_ROUND_H
#define FX_PIPELINES_ROUNDS_ROUND_H

#include "pipelines/rounds/request/request.h"
#include "pipelines/rounds/screen/report.h"

/* A bad site is an error, and so is any other mark under `ctx->strict`. The report is then
 * complete. The report starts as {0}; release it even after a failure. `ctx->threads` may be
 * lowered. Masked uploads count as one site, "the sum", which has their total weight. */
fx_status fx_round_run(const fx_round_request *request, fx_report *report, fx_context *ctx,
                       fx_error *err);

/* What identifies this step, for a further state that `store` keeps. It has no kind. */
fx_status fx_round_identify(fx_open_round *round, fx_state_record *step, fx_error *err);

/* Screens the sites, which were measured while they were combined. */
fx_status fx_round_conclude(fx_open_round *round, fx_error *err);

#endif
