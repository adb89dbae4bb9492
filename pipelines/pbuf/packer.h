/* The options of a pack, and what the files that carry it out share. */
#ifndef FX_PIPELINES_PBUF_PACKER_H
#define FX_PIPELINES_PBUF_PACKER_H

#include "pipelines/openfl/layout.h"
#include "pipelines/pbuf/carry.h"
#include "pipelines/pbuf/overrun.h"

/* A chunk that was packed, and what became of it. */
typedef struct {
    const fx_chunk *chunk;
    const void *restored; /* The values that a reader will get. */
    const float *lost;    /* With `keeps_loss`: one for each value, to add to the next pack. */
    bool is_twin;         /* A reader will get its first's values instead, and `lost` is zeros. */
} fx_packed_chunk;

/* The `particulars` of fx_write_options for a proto. All but the first may be zero. */
typedef struct {
    const fx_pipeline *pipeline;
    fx_keyring *audience; /* If it encrypts: from fx_secrecy_decide. */
    bool alone;           /* Each tensor will travel without its name and its neighbours. */
    bool packs_anew;      /* Nothing is carried over from a packed input. */

    /* The rest is for fx's own stages. The models are ready to read, with their names indexed. */
    const fx_model *base; /* Makes a difference, which is always compact. */
    bool compact;         /* Format version 2. */
    bool compact_if_tied; /* Only that version stores tied weights once. */
    bool in_haste;        /* For a file that never travels. */
    fx_span subject;      /* For its note. */
    fx_buf *appendix;     /* Is filled if the model has metadata to keep. */
    /* A model with the same tensors that will hold what a reader gets. An encrypted difference then
     * states its fingerprint, which that model remembers. */
    const fx_model *result;
    bool keeps_loss;
    const fx_model *residual; /* With that: what the last pack lost, by name. */
    fx_overrun *overrun;      /* Is added to, unless chunks are carried over. */
    /* Hears of every chunk, in order. */
    fx_status (*on_chunk)(void *user, const fx_packed_chunk *packed, fx_error *err);
    void *user;
} fx_pack_options;

typedef struct {
    const fx_model *model;
    const fx_pack_options *options;
    fx_record_sink *sink;
    const fx_context *ctx;
    fx_carry *carry;
} fx_pack_job;

/* Refuses a model or options that the pipeline cannot take. */
fx_status fx_pack_check(const fx_model *model, const fx_pack_options *options, fx_error *err);

/* Chunk by chunk through fx's stages. */
fx_status fx_pack_coded(const fx_pack_job *job, fx_error *err);

/* A record with the shape as its first metadata entry, and room for the rest. */
typedef struct {
    fx_record record;
    fx_metadata metadata[FX_LAYOUT_MAX_ENTRIES];
    int32_t shape[FX_MAX_RANK], mark[2];
} fx_draft;

void fx_draft_start(fx_draft *draft, const fx_tensor *tensor, int32_t round);
/* Adds the entry that marks the tensor as fx's own, in that version of the format. */
void fx_draft_mark(fx_draft *draft, int32_t format_version);

/* Prefixes a failure with the tensor's name, if it has one. */
fx_status fx_blame_tensor(const fx_tensor *tensor, fx_status st, fx_error *err);

#endif
