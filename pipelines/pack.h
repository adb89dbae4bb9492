/* The forward pass: a model through a pipeline, into records. */
#ifndef FX_PIPELINES_PACK_H
#define FX_PIPELINES_PACK_H

#include "pipelines/pipeline.h"

/* OpenFL's pipelines hold float32 only; the model must have been cast to what this returns. */
fx_dtype fx_packed_dtype(const fx_pipeline *pipeline, fx_dtype dtype);

fx_status fx_pack(const fx_model *model, const fx_pipeline *pipeline, const fx_codec_env *env,
                  fx_record_sink *sink, fx_error *err);

#endif
