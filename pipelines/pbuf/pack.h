/* The forward pass: a model through a pipeline, into records. */
#ifndef FX_PIPELINES_PBUF_PACK_H
#define FX_PIPELINES_PBUF_PACK_H

#include "pipelines/pbuf/carry.h"

/* A chunk that was packed, and what became of it. */
typedef struct {
    const fx_chunk *chunk;
    const void *restored; /* The values that a reader will get. */
    const float *lost;    /* With `keeps_loss`: one for each value, to add to the next pack. */
} fx_packed_chunk;

/* The `particulars` of fx_write_options for a proto. All but the first may be zero. */
typedef struct {
    const fx_pipeline *pipeline;
    fx_keyring *audience; /* If it encrypts: from fx_audience_decide. */
    bool alone;           /* Each tensor will travel without its name and its neighbours. */
    bool packs_anew;      /* Nothing is carried over from a packed input. */

    /* The rest is for fx's own stages. The models are ready to read, with their names indexed. */
    const fx_model *base; /* Makes a difference, which is always compact. */
    bool compact;         /* Format version 2. */
    bool in_haste;        /* For a file that never travels. */
    fx_span subject;      /* For its note. */
    fx_buf *appendix;     /* Is filled if the model has metadata to keep. */
    bool keeps_loss;
    const fx_model *residual; /* With that: what the last pack lost, by name. */
    /* Hears of every chunk, in order. */
    fx_status (*on_chunk)(void *user, const fx_packed_chunk *packed, fx_error *err);
    void *user;
} fx_pack_options;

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
