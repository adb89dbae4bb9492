/* One round of federated averaging, as a model that is computed while it is read. */
#ifndef FX_PIPELINES_ROUNDS_COMBINE_AGGREGATE_H
#define FX_PIPELINES_ROUNDS_COMBINE_AGGREGATE_H

#include "pipelines/rounds/combine/method.h"
#include "pipelines/rounds/combine/updates.h"

/* Checks that the sites agree in names and shapes. A method may read them here, to
 * prepare. `ctx->threads` is lowered if that many would hold too much of the sites at once. */
fx_status fx_aggregate_new(fx_model **aggregate, const fx_aggregation *aggregation, fx_context *ctx,
                           fx_error *err);

/* One pass over the sites, with `look` in place of the method. Its `result` is only working room.
 * Nothing else may read the aggregate meanwhile. */
fx_status fx_aggregate_survey(fx_model *aggregate, fx_combine_fn *look, const fx_context *ctx,
                              fx_error *err);

/* Reads the sites, unless the whole aggregate has been read already. */
fx_status fx_aggregate_updates(fx_model *aggregate, const fx_updates **updates,
                               const fx_context *ctx, fx_error *err);

/* fx_reader_read for a reader of an aggregate, before the rounding to its tensor's dtype. */
fx_status fx_aggregate_read_unrounded(fx_reader *reader, uint64_t chunk, double *values,
                                      fx_scratch *scratch, fx_error *err);

#endif
