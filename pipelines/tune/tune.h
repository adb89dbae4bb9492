/* Chooses a pipeline for a model. */
#ifndef FX_PIPELINES_TUNE_TUNE_H
#define FX_PIPELINES_TUNE_TUNE_H

#include "pipelines/tune/trial.h"

enum { FX_MAX_CANDIDATES = 48 };

/* Set the first group, and leave the rest zero. */
typedef struct {
    double min_snr, max_size; /* Minus and plus infinity for no limit. */
    const fx_model *base;     /* Optional: the model is to be stored as its difference from this. */
    bool encrypts; /* Every candidate ends in 'encrypted', whose few bytes are not counted. */
    /* Hears of every trial; `refusal` is NULL unless the pipeline cannot hold this model. */
    void (*on_trial)(const fx_trial *trial, const fx_error *refusal);

    fx_trial candidates[FX_MAX_CANDIDATES]; /* From the largest to the smallest. */
    size_t count;
    const fx_trial *best; /* Measured on the whole model. NULL if none is within the limits. */
} fx_tuning;

/* With `min_snr` the best is the smallest within the limits, and else the most exact. */
fx_status fx_tune(fx_tuning *tuning, const fx_model *model, const fx_context *ctx, fx_error *err);

/* True if no other candidate is at once as small and as exact, and better in one of the two. */
bool fx_tuning_is_efficient(const fx_tuning *tuning, const fx_trial *trial);

#endif
