/* The forward pass: a model through a pipeline, into records. */
#ifndef FX_PIPELINES_PBUF_PACK_H
#define FX_PIPELINES_PBUF_PACK_H

#include "pipelines/pbuf/packer.h"

/* The model must have been cast as fx_pipeline_stored_dtype says. */
fx_status fx_pack(const fx_model *model, const fx_pack_options *options, fx_record_sink *sink,
                  const fx_context *ctx, fx_error *err);

/* An exact pack with fx's own stages, of a model whose last `awaited` tensors cannot be read: their
 * chunks are fed to it, in order. The arguments must outlive it. Free it even after a failure. */
typedef struct fx_packer fx_packer;
fx_status fx_packer_new(fx_packer **fed, const fx_model *model, size_t awaited,
                        const fx_pack_options *options, fx_record_sink *sink, const fx_context *ctx,
                        fx_error *err);
fx_status fx_packer_feed(fx_packer *fed, const void *values, fx_error *err);
void fx_packer_free(fx_packer *fed);

#endif
