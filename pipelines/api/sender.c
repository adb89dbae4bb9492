/* Codes each model against the last one sent. The next base and residual are built beside the
 * present ones, and take their place only once the message is complete. */
#include <stdio.h>
#include <stdlib.h>

#include "core/measure/fingerprint.h"
#include "pipelines/api/party.h"
#include "pipelines/rounds/state/residual.h"

struct fx_sender {
    fx_party party;
    bool keeps_residual;
    fx_overrun overrun; /* Of the last message, and under the party's lock. */
};

typedef struct {
    fx_state state; /* Without these two, which the pack fills. */
    fx_snapshot *base, *residual;
    fx_overrun overrun;
} outcome;

fx_status fx_sender_new(fx_sender **sender, const fx_pipe *pipe, bool keeps_residual, fx_error *err)
{
    *sender = NULL;
    if (!pipe->pipeline.steps[0].stage->codec)
        return fx_fail_with_hint(err, FX_ERR_USAGE, "use 'zstd', which is exact, or 'quantize'",
                                 "the pipeline '%s' cannot send a difference",
                                 fx_pipeline_name(&pipe->pipeline).text);
    *sender = calloc(1, sizeof **sender);
    if (!*sender)
        return fx_out_of_memory(err);
    fx_party_init(&(*sender)->party, pipe, FX_KIND_SENDER);
    (*sender)->keeps_residual = keeps_residual;
    return FX_OK;
}

static fx_status keep_chunk(void *user, const fx_packed_chunk *packed, fx_error *err)
{
    (void)err;
    const outcome *next = user;
    const fx_chunk *chunk = packed->chunk;
    fx_snapshot_fill(next->base, chunk->tensor, chunk->index, packed->restored);
    if (next->residual)
        fx_snapshot_fill(next->residual, chunk->tensor, chunk->index, packed->lost);
    return FX_OK;
}

static fx_status start_residual(const fx_party *party, const fx_model *model, outcome *next,
                                fx_error *err)
{
    const fx_context *ctx = &party->pipe->caller.ctx;
    fx_state_record *record = &next->state.record;
    record->has_round = true;
    record->round = model->round;
    record->base = party->after[FX_PART_BASE]->checksum;
    FX_TRY(fx_model_checksum(model, &record->inputs, ctx, err));
    FX_TRY(fx_state_follow(&next->state, &party->state, ctx, err));

    fx_model *index = NULL;
    fx_status st = fx_residual_index(&index, model, err);
    if (st == FX_OK)
        st = fx_snapshot_allocate(&next->residual, index, fx_span_of(""), err);
    fx_model_free(index);
    return st;
}

static fx_status encode(const fx_sender *self, const fx_model *model, fx_span subject,
                        outcome *next, fx_bytes **message, fx_error *err)
{
    const fx_party *party = &self->party;
    fx_pack_options options = {.base = party->state.after[FX_PART_BASE],
                               .subject = subject,
                               .overrun = &next->overrun,
                               .on_chunk = keep_chunk,
                               .user = next};
    if (options.base && fx_pipe_is_lossy(party->pipe)) {
        options.pipeline = &party->pipe->pipeline;
        FX_TRY(fx_pipeline_check_rate(options.pipeline, true, self->keeps_residual, err));
        options.keeps_loss = self->keeps_residual;
    }
    if (options.keeps_loss) {
        FX_TRY(start_residual(party, model, next, err));
        options.residual = next->state.before[FX_PART_RESIDUAL];
    }
    FX_TRY(fx_snapshot_allocate(&next->base, model, subject, err));
    options.result = next->base->model;
    FX_TRY(fx_message_write(message, party->pipe, model, options, err));
    return fx_snapshot_seal(next->base, &party->pipe->caller.ctx, err);
}

static fx_status send_model(fx_sender *self, const fx_model *model, fx_span subject,
                            fx_bytes **message, fx_error *err)
{
    outcome next = {.state.record.kind = FX_KIND_SENDER};
    pthread_mutex_lock(&self->party.lock);
    fx_status st = encode(self, model, subject, &next, message, err);
    if (st == FX_OK)
        st = fx_party_keep(&self->party, &next.state, err);
    if (st == FX_OK) {
        fx_party_set_part(&self->party, FX_PART_BASE, next.base);
        fx_party_set_part(&self->party, FX_PART_RESIDUAL, next.residual);
        self->overrun = next.overrun;
    }
    pthread_mutex_unlock(&self->party.lock);
    fx_snapshot_free(next.base);
    fx_snapshot_free(next.residual);
    return st;
}

fx_status fx_sender_send(fx_sender *sender, const fx_array *arrays, size_t count,
                         fx_heading heading, fx_bytes **message, fx_error *err)
{
    fx_model *model = NULL, *stored = NULL;
    *message = NULL;
    fx_status st = fx_round_over_arrays(&model, arrays, count, heading.round, err);
    if (st == FX_OK)
        st = fx_pipe_cast(&stored, sender->party.pipe, model, err);
    if (st == FX_OK)
        st = send_model(sender, stored, fx_subject_of(heading), message, err);
    if (st == FX_OK) {
        fx_pipe_report_casts(sender->party.pipe, stored);
    } else {
        fx_bytes_free(*message);
        *message = NULL;
    }
    fx_model_free(stored);
    fx_model_free(model);
    return st;
}

size_t fx_sender_overrun(fx_sender *sender, char *text, size_t size)
{
    pthread_mutex_lock(&sender->party.lock);
    fx_line line = fx_overrun_text(&sender->overrun);
    pthread_mutex_unlock(&sender->party.lock);
    return (size_t)snprintf(text, size, "%s", line.text);
}

fx_status fx_sender_rewind(fx_sender *sender, int32_t round, fx_error *err)
{
    fx_party *party = &sender->party;
    fx_state fresh = {.record.kind = FX_KIND_SENDER};
    pthread_mutex_lock(&party->lock);
    fresh.after[FX_PART_BASE] = party->state.after[FX_PART_BASE];
    fx_status st = round < party->state.record.round ? fx_party_keep(party, &fresh, err) : FX_OK;
    pthread_mutex_unlock(&party->lock);
    return st;
}

fx_status fx_sender_whole(fx_sender *sender, const char *subject, fx_bytes **message, fx_error *err)
{
    fx_snapshot *base = fx_sender_base(sender);
    *message = NULL;
    if (!base)
        return fx_fail_with_hint(err, FX_ERR_USAGE, "send a model first, or set the base",
                                 "the sender has no base");
    fx_pack_options options = {.subject = fx_span_of(subject ? subject : base->subject)};
    fx_status st = fx_message_write(message, sender->party.pipe, base->model, options, err);
    fx_snapshot_free(base);
    return st;
}

fx_snapshot *fx_sender_base(fx_sender *sender)
{
    return fx_party_base(&sender->party);
}

void fx_sender_set_base(fx_sender *sender, fx_snapshot *base)
{
    fx_party_set_base(&sender->party, base);
}

fx_status fx_sender_save(fx_sender *sender, fx_bytes **state, fx_error *err)
{
    return fx_party_save(&sender->party, state, err);
}

fx_status fx_sender_restore(fx_sender *sender, fx_bytes state, fx_error *err)
{
    return fx_party_restore(&sender->party, state, err);
}

void fx_sender_free(fx_sender *sender)
{
    if (sender)
        fx_party_release(&sender->party);
    free(sender);
}
