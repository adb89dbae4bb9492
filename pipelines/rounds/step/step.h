/* An optimizer's step from the base towards an aggregate. */
#ifndef FX_PIPELINES_ROUNDS_STEP_STEP_H
#define FX_PIPELINES_ROUNDS_STEP_STEP_H

#include "pipelines/rounds/combine/aggregate.h"
#include "pipelines/rounds/step/optimizer.h"

/* All of this must outlive the step. The models have their names indexed. */
typedef struct {
    const fx_optimizer *optimizer;
    const double *settings;
    fx_model *aggregate;  /* From fx_aggregate_new. */
    const fx_model *base; /* The aggregate's own. */
    /* What the last step gave, in the aggregate's shapes. What is not there is zero. */
    const fx_model *moments[FX_MAX_MOMENTS];
} fx_step_request;

/* Its models have the aggregate's names and shapes. They are computed while they are read, and
 * reading changes nothing. Only weights step: the rest are averaged, and have zero moments. */
typedef struct {
    fx_model *model;                   /* In the aggregate's dtypes. */
    fx_model *moments[FX_MAX_MOMENTS]; /* As many as the optimizer keeps, in single precision. */
} fx_server_step;

/* Reads the sites once, to tell weights from the rest. Release the step even after a failure. */
fx_status fx_server_step_init(fx_server_step *step, const fx_step_request *request,
                              const fx_context *ctx, fx_error *err);
void fx_server_step_release(fx_server_step *step);

#endif
