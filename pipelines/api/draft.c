/* Fills snapshots, or feeds a file. */
#include "pipelines/api/draft.h"

#include "pipelines/pbuf/difference.h"

static fx_status fill(void *user, const fx_packed_chunk *packed, fx_error *err)
{
    (void)err;
    const fx_state_draft *self = user;
    const fx_chunk *chunk = packed->chunk;
    if (self->base)
        fx_snapshot_fill(self->next_base, chunk->tensor, chunk->index, packed->restored);
    if (self->residual)
        fx_snapshot_fill(self->next_residual, chunk->tensor, chunk->index, packed->lost);
    return FX_OK;
}

static fx_status begin_in_memory(fx_state_draft *self, fx_pack_options *options, fx_error *err)
{
    if (self->base)
        FX_TRY(fx_snapshot_allocate(&self->next_base, self->base, options->subject, err));
    if (self->residual)
        FX_TRY(fx_snapshot_allocate(&self->next_residual, self->residual, fx_span_of(""), err));
    options->result = self->base ? self->next_base->model : options->result;
    options->on_chunk = fill;
    return FX_OK;
}

static fx_status commit_in_memory(fx_state_draft *self, fx_error *err)
{
    fx_party *party = self->party;
    if (self->base)
        FX_TRY(fx_snapshot_seal(self->next_base, &party->pipe->caller.ctx, err));
    FX_TRY(fx_party_keep(party, &self->state, err));
    if (self->base)
        fx_party_set_part(party, FX_PART_BASE, self->next_base);
    fx_party_set_part(party, FX_PART_RESIDUAL, self->next_residual);
    return FX_OK;
}

static fx_status feed_values(const fx_state_draft *self, const void *values, fx_error *err)
{
    fx_status st = fx_packer_feed(self->writer.packer, values, err);
    return fx_wrap(err, st, "cannot write '%s'", self->party->path);
}

/* A file takes one part at a time, so after a residual the base is decoded from the message. */
static fx_status feed(void *user, const fx_packed_chunk *packed, fx_error *err)
{
    const fx_state_draft *self = user;
    if (!self->residual)
        return feed_values(self, packed->restored, err);
    return fx_dtype_is_float(packed->chunk->tensor->dtype) ? feed_values(self, packed->lost, err)
                                                           : FX_OK;
}

static fx_status feed_decoded(void *draft, const fx_chunk *chunk, fx_error *err)
{
    return feed_values(draft, chunk->values.data, err);
}

static fx_status feed_base(fx_state_draft *self, fx_bytes message, const fx_model *old_base,
                           fx_error *err)
{
    const fx_pipe *pipe = self->party->pipe;
    fx_model *file = NULL;
    fx_status st = fx_message_open(&file, "message", pipe, message, err);
    if (st == FX_OK)
        st = fx_attach_base(file, old_base, err);
    if (st == FX_OK)
        st = fx_walk(file, &(fx_visitor){.finish = feed_decoded, .user = self}, &pipe->caller.ctx,
                     err);
    fx_model_free(file);
    return st;
}

static fx_status begin_in_file(fx_state_draft *self, fx_pack_options *options, fx_error *err)
{
    if (self->base) {
        self->state.after[FX_PART_BASE] = self->base;
        self->state.subject = options->subject;
        self->writer.awaits_base = true;
    }
    self->state.after[FX_PART_RESIDUAL] = self->residual;
    options->on_chunk = feed;
    FX_TRY(fx_party_file_begin(&self->file, self->party, err));
    return fx_state_writer_init(&self->writer, &self->state, &self->file.target,
                                &self->party->pipe->caller.ctx, err);
}

fx_status fx_state_draft_begin(fx_state_draft *draft, fx_pack_options *options, fx_error *err)
{
    options->user = draft;
    return (draft->party->path ? begin_in_file : begin_in_memory)(draft, options, err);
}

fx_status fx_state_draft_commit(fx_state_draft *draft, fx_bytes message, const fx_model *old_base,
                                fx_error *err)
{
    if (!draft->party->path)
        return commit_in_memory(draft, err);
    if (draft->base && draft->residual)
        FX_TRY(feed_base(draft, message, old_base, err));
    return fx_party_file_commit(&draft->file, draft->party, err);
}

void fx_state_draft_release(fx_state_draft *draft)
{
    fx_snapshot_free(draft->next_base);
    fx_snapshot_free(draft->next_residual);
    fx_state_writer_release(&draft->writer);
    fx_outfile_free(draft->file.out);
}
