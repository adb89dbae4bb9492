/* The report on the sites, as a caller keeps it. */
#ifndef FX_PIPELINES_API_ROUND_REPORT_H
#define FX_PIPELINES_API_ROUND_REPORT_H

#include "pipelines/api/fx.h"
#include "pipelines/rounds/combine/aggregate.h"

/* Reads the sites, unless the whole aggregate has been read already. It borrows nothing. Free it
 * even after a failure. */
fx_status fx_round_report_new(fx_round_report **report, fx_model *aggregate,
                              const fx_aggregation *of, const fx_context *ctx, fx_error *err);

#endif
