/* What a pipeline would do to a model, measured in memory, a tensor at a time. */
#ifndef FX_PIPELINES_TUNE_TRIAL_H
#define FX_PIPELINES_TUNE_TRIAL_H

#include "core/measure/sample.h"
#include "pipelines/pipeline.h"

typedef struct {
    fx_pipeline pipeline;
    uint64_t size;         /* Of the file. */
    double snr, worst_snr; /* Of the model, and of a tensor. Infinite if exact. */
    double max_error;
    double pack_speed, unpack_speed; /* Bytes of values a second. */
    bool estimated;                  /* From a sample. */
} fx_trial;

/* Fills in a trial whose pipeline is set. With `weights`, the model is a sample. */
fx_status fx_trial_run(fx_trial *trial, const fx_model *model, const fx_sample_weight *weights,
                       const fx_context *ctx, fx_error *err);

#endif
