/* The forward pass: a model through a pipeline, into records. */
#ifndef FX_PIPELINES_PBUF_PACK_H
#define FX_PIPELINES_PBUF_PACK_H

#include "pipelines/pipeline.h"

/* The model must have been cast to this: OpenFL's pipelines hold only float32, and fx's may narrow.
 */
fx_dtype fx_packed_dtype(const fx_pipeline *pipeline, fx_dtype dtype);

fx_status fx_pack(const fx_model *model, const fx_pipeline *pipeline, const fx_codec_env *env,
                  fx_record_sink *sink, fx_error *err);

#endif
