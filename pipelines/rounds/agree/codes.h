/* Packed codes, indices and masks are no quantities: they have no average, so they must agree. */
#ifndef FX_PIPELINES_ROUNDS_AGREE_CODES_H
#define FX_PIPELINES_ROUNDS_AGREE_CODES_H

#include "pipelines/rounds/combine/aggregation.h"
#include "pipelines/rounds/combine/updates.h"

/* The updates must be complete. */
fx_status fx_codes_check(const fx_updates *updates, const fx_aggregation *of, fx_error *err);

#endif
