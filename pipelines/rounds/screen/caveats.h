/* Warnings about an average that is right, and still may not be what its user wanted. */
#ifndef FX_PIPELINES_ROUNDS_SCREEN_CAVEATS_H
#define FX_PIPELINES_ROUNDS_SCREEN_CAVEATS_H

#include "pipelines/rounds/combine/method.h"

void fx_warn_of_caveats(const fx_aggregation *of, const fx_context *ctx);

#endif
