/* One round of federated averaging, as a model that is computed while it is read. */
#ifndef FX_PIPELINES_ROUNDS_COMBINE_AGGREGATE_H
#define FX_PIPELINES_ROUNDS_COMBINE_AGGREGATE_H

#include "core/base/context.h"
#include "pipelines/rounds/combine/updates.h"

typedef struct fx_method fx_method;

/* All of this must outlive the aggregate. */
typedef struct {
    const fx_method *method;
    const fx_model *const *sites; /* With their names indexed. The first gives the order. */
    const double *weights;        /* None is negative, and their sum is positive and finite. */
    size_t count;
    size_t trimmed;       /* For a method that takes it: how many values to drop at each end. */
    const fx_model *base; /* Optional: what the round started from. It may have more tensors. */
    double clip;          /* With a base: the greatest norm of an update. Zero for none. */
    bool has_dtype;
    fx_dtype dtype; /* What the caller will cast floats to. They are no narrower until then. */
} fx_aggregation;

/* Checks that the sites agree in names and shapes. A method may read them here, to
 * prepare. `ctx->threads` is lowered if that many would hold too much of the sites at once. */
fx_status fx_aggregate_new(fx_model **aggregate, const fx_aggregation *aggregation, fx_context *ctx,
                           fx_error *err);

/* Reads the sites, unless the whole aggregate has been read already. */
fx_status fx_aggregate_updates(fx_model *aggregate, const fx_updates **updates,
                               const fx_context *ctx, fx_error *err);

/* fx_reader_read for a reader of an aggregate, before the rounding to its tensor's dtype. */
fx_status fx_aggregate_read_unrounded(fx_reader *reader, uint64_t chunk, double *values,
                                      fx_scratch *scratch, fx_error *err);

#endif
