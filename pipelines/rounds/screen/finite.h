/* Finds all the sites that are not finite, once a round has stumbled on the first. */
#ifndef FX_PIPELINES_ROUNDS_SCREEN_FINITE_H
#define FX_PIPELINES_ROUNDS_SCREEN_FINITE_H

#include "core/base/context.h"
#include "pipelines/rounds/combine/aggregation.h"
#include "pipelines/rounds/screen/site_summary.h"

/* Reads the sites, and sets `not_finite`, `norm` and `tensor` in the summaries of those at fault.
 */
fx_status fx_mark_not_finite(fx_site_summary *sites, const fx_aggregation *of,
                             const fx_context *ctx, fx_error *err);

#endif
