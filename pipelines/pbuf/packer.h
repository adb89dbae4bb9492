/* What the files that pack a model share. */
#ifndef FX_PIPELINES_PBUF_PACKER_H
#define FX_PIPELINES_PBUF_PACKER_H

#include "pipelines/openfl/layout.h"
#include "pipelines/pbuf/pack.h"

typedef struct {
    const fx_model *model;
    const fx_pack_options *options;
    fx_record_sink *sink;
    const fx_context *ctx;
    fx_carry *carry;
} fx_pack_job;

/* Refuses a model or options that the pipeline cannot take. */
fx_status fx_pack_check(const fx_model *model, const fx_pack_options *options, fx_error *err);

/* Chunk by chunk through fx's stages; a tensor at a time into one of OpenFL's layouts. */
fx_status fx_pack_coded(const fx_pack_job *job, fx_error *err);
fx_status fx_pack_laid_out(const fx_pack_job *job, fx_error *err);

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
