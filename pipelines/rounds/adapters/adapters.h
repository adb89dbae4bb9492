/* LoRA adapters in a round. What a site means is the product of two factors, and the average of the
 * products is not the product of the averages. So the round works on stand-ins, in which a few
 * numbers stand for each product, and have its length and its angles to the others. It screens,
 * weighs and clips those as it would any tensor. The result's factors then take their place. */
#ifndef FX_PIPELINES_ROUNDS_ADAPTERS_ADAPTERS_H
#define FX_PIPELINES_ROUNDS_ADAPTERS_ADAPTERS_H

#include "pipelines/rounds/adapters/config.h"
#include "pipelines/rounds/adapters/pairs.h"
#include "pipelines/rounds/adapters/summary.h"
#include "pipelines/rounds/request/request.h"

/* Starts as {0}. */
typedef struct {
    fx_pairs pairs;
    fx_adapter_config *configs; /* For each member. */
    size_t products;            /* The modules that are not plain. */
    fx_model **stand_ins, *result;
    fx_adapter_summary summary;
    fx_arena arena;
} fx_adapters;

/* Finds the adapters among the sites of `of` and, if there are any, replaces its sites and base
 * with stand-ins. The request has the same members as they were read, beside their configs. */
fx_status fx_adapters_stand_in(fx_adapters *self, fx_aggregation *of,
                               const fx_round_request *request, const fx_context *ctx,
                               fx_error *err);

/* Replaces `*model`, the aggregate of the stand-ins, with the result. The summary's texts go into
 * `arena`. */
fx_status fx_adapters_combine(fx_adapters *self, fx_model **model, const fx_aggregation *of,
                              fx_adapter_summary *summary, fx_arena *arena, const fx_context *ctx,
                              fx_error *err);

void fx_adapters_release(fx_adapters *self);

#endif
