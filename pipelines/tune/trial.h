/* What a pipeline would do to a model, measured without writing a file. */
#ifndef FX_PIPELINES_TUNE_TRIAL_H
#define FX_PIPELINES_TUNE_TRIAL_H

#include "core/measure/sample.h"
#include "pipelines/pipeline.h"

typedef struct {
    fx_pipeline pipeline;
    uint64_t size;         /* Of the file. */
    double snr, worst_snr; /* Of the model or its update, and of a tensor. Infinite if exact. */
    double max_error;
    double pack_speed, unpack_speed; /* Bytes of values a second. */
    bool estimated;                  /* From a sample. */
} fx_trial;

/* Fills in a trial whose pipeline is set. The pipeline must keep every dtype, unless it is
 * OpenFL's. Only a timed trial sets the speeds, and it may hold the packed model in memory. */
fx_status fx_trial_run(fx_trial *trial, const fx_sample *subject, bool is_timed,
                       const fx_context *ctx, fx_error *err);

#endif
