/* One packed tensor in memory, as it travels between sites. */
#ifndef FX_PIPELINES_PBUF_LONE_TENSOR_H
#define FX_PIPELINES_PBUF_LONE_TENSOR_H

#include "core/formats/format.h"
#include "pipelines/pipeline.h"

/* Starts as {0}. */
typedef struct {
    fx_record_sink sink;
    fx_record record; /* As the packer gave it: its size may be FX_SIZE_UNKNOWN. */
    fx_buf data;
    fx_arena arena;
} fx_lone_tensor;

/* For its `sink`, to feed it by hand: each record replaces the last, and all data adds up. */
fx_record_sink fx_lone_tensor_sink(void);

/* Runs a model of one tensor forward. */
fx_status fx_lone_tensor_pack(fx_lone_tensor *lone, const fx_model *model,
                              const fx_pipeline *pipeline, fx_keyring *audience,
                              const fx_context *ctx, fx_error *err);
void fx_lone_tensor_release(fx_lone_tensor *lone);

/* A model that runs one record backward. It borrows `data`, and what `record` points to. */
fx_status fx_lone_tensor_open(fx_model **model, fx_record record, fx_span data,
                              const fx_read_options *options, fx_error *err);

#endif
