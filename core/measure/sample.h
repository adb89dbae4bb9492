/* A part of a model, held in memory, that stands for all of it in a measurement. */
#ifndef FX_CORE_MEASURE_SAMPLE_H
#define FX_CORE_MEASURE_SAMPLE_H

#include "core/base/context.h"
#include "core/model/model.h"

/* What to multiply a figure from one tensor of the sample by. */
typedef struct {
    double size, squares;
} fx_sample_weight;

/* A model and the base of its update, or a part of each. */
typedef struct {
    const fx_model *model, *base;    /* The base is optional, and has its names indexed. */
    const fx_sample_weight *weights; /* NULL if it is the whole model. */
    fx_buf values, base_values;
} fx_sample;

/* Reads the whole model into a sample that is {0}. Release that even after a failure. */
fx_status fx_sample_take(fx_sample *sample, const fx_model *model, const fx_model *base,
                         const fx_context *ctx, fx_error *err);
void fx_sample_release(fx_sample *sample);

#endif
