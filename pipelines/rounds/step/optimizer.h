/* The server's optimizers. Each takes the average less the base as the direction to step in. */
#ifndef FX_PIPELINES_ROUNDS_STEP_OPTIMIZER_H
#define FX_PIPELINES_ROUNDS_STEP_OPTIMIZER_H

#include "pipelines/rounds/combine/aggregate.h"

typedef enum { FX_FIRST_MOMENT, FX_SECOND_MOMENT, FX_MAX_MOMENTS } fx_moment;

/* The rate and tau are positive. The others are at least 0, and under 1. */
typedef struct {
    double rate, momentum, beta1, beta2, tau;
} fx_step_settings;

typedef struct {
    const char *name;
    size_t moments;            /* How many it keeps for each value. */
    fx_step_settings defaults; /* NaN for a setting that it does not have. */
    /* Brings one value's moments up to date, and returns how far the value moves. */
    double (*move)(const fx_step_settings *settings, double change, double *m, double *v);
} fx_optimizer;

/* Ends with an empty row. */
extern const fx_optimizer fx_optimizers[];
/* NULL if there is none of that name. */
const fx_optimizer *fx_optimizer_find(const char *name);
/* False if the old moments have no effect on a step. */
bool fx_optimizer_remembers(const fx_optimizer *optimizer, const fx_step_settings *settings);

/* The models must outlive the step, and have their names indexed. */
typedef struct {
    const fx_optimizer *optimizer;
    fx_step_settings settings;
    fx_model *aggregate;  /* From fx_aggregate_new. */
    const fx_model *base; /* The aggregate's own. */
    /* What the last step gave, or NULL for zeros. */
    const fx_model *moments[FX_MAX_MOMENTS];
} fx_server_step_request;

/* Its models have the aggregate's names and shapes. They are computed while they are read, and
 * reading changes nothing. */
typedef struct {
    fx_model *model;                   /* In the aggregate's dtypes. */
    fx_model *moments[FX_MAX_MOMENTS]; /* As many as the optimizer keeps, in fx_moment_dtype. */
    const bool *is_stepped; /* For each tensor. The others are averaged, and have zero moments. */
} fx_server_step;

/* Reads the sites once, to tell weights from the rest. Release the step even after a failure. */
fx_status fx_server_step_init(fx_server_step *step, const fx_server_step_request *request,
                              const fx_context *ctx, fx_error *err);
void fx_server_step_release(fx_server_step *step);

/* Refuses one that is not laid out for the aggregate. fx_server_step_init does this too. */
fx_status fx_check_moment(const fx_model *moment, const fx_model *aggregate, fx_error *err);

static inline fx_dtype fx_moment_dtype(const fx_tensor *tensor)
{
    return fx_dtype_is_complex(tensor->dtype) ? FX_C64 : FX_F32;
}

#endif
