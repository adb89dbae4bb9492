/* A record sink that measures the file that it would write, and can keep it to be read back. */
#ifndef FX_PIPELINES_TUNE_METER_H
#define FX_PIPELINES_TUNE_METER_H

#include "core/measure/sample.h"
#include "pipelines/pbuf/lone_tensor.h"

typedef struct {
    fx_record_sink sink;
    const fx_sample_weight *weights; /* Of the records still to come. NULL counts each once. */
    bool keeps;
    double size;

    fx_lone_tensor store;
    fx_buf records;
    uint64_t start, written; /* Of the current record's data. */
} fx_meter;

fx_meter fx_meter_for(const fx_sample_weight *weights, bool keeps);
/* The records that were kept, as a model that borrows them. */
fx_status fx_meter_open(fx_meter *meter, fx_model **model, const fx_context *ctx, fx_error *err);
void fx_meter_release(fx_meter *meter);

#endif
