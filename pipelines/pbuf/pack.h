/* The forward pass: a model through a pipeline, into records. */
#ifndef FX_PIPELINES_PBUF_PACK_H
#define FX_PIPELINES_PBUF_PACK_H

#include "pipelines/pbuf/carry.h"

/* The `particulars` of fx_write_options for a proto. */
typedef struct {
    const fx_pipeline *pipeline;
    fx_keyring *audience; /* If it encrypts: from fx_audience_decide. */
} fx_pack_options;

/* The model must have been cast as fx_pipeline_stored_dtype says. */
fx_status fx_pack(const fx_model *model, const fx_pipeline *pipeline, const fx_codec_env *env,
                  fx_carry *carry, fx_record_sink *sink, fx_error *err);

#endif
