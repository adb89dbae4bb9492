/* Codes each model against the last one sent. The next base and residual are built beside the
 * present ones, and take their place only once the message is complete. */
#include <stdio.h>
#include <stdlib.h>

#include "core/measure/fingerprint.h"
#include "core/model/roles.h"
#include "core/model/view.h"
#include "pipelines/api/draft.h"
#include "pipelines/rounds/state/residual.h"

struct fx_sender {
    fx_party party; /* It is a holder of its pipe. */
    bool keeps_residual;
    fx_overrun overrun; /* Of the last message, and under the party's lock. */
};

static fx_status check_pipe(const fx_pipe *pipe, fx_error *err)
{
    FX_TRY(fx_pipeline_refuse_masked(&pipe->pipeline, err));
    if (pipe->pipeline.steps[0].stage->codec)
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_USAGE, "use 'zstd', which is exact, or 'quantize'",
                             "the pipeline '%s' cannot send a difference",
                             fx_pipeline_name(&pipe->pipeline).text);
}

fx_status fx_sender_new(fx_sender **sender, const fx_pipe *pipe, bool keeps_residual, fx_error *err)
{
    *sender = NULL;
    FX_TRY(check_pipe(pipe, err));
    *sender = calloc(1, sizeof **sender);
    if (!*sender)
        return fx_out_of_memory(err);
    fx_party_init(&(*sender)->party, fx_pipe_share(pipe), FX_KIND_SENDER);
    (*sender)->keeps_residual = keeps_residual;
    return FX_OK;
}

fx_status fx_sender_open(fx_sender **sender, const fx_pipe *pipe, bool keeps_residual,
                         const char *path, fx_error *err)
{
    FX_TRY(fx_sender_new(sender, pipe, keeps_residual, err));
    fx_party *party = &(*sender)->party;
    party->path = strdup(path);
    fx_status st = party->path ? FX_OK : fx_out_of_memory(err);
    if (st == FX_OK) {
        st = fx_party_enter(party, err);
        fx_party_leave(party);
    }
    if (st != FX_OK) {
        fx_sender_free(*sender);
        *sender = NULL;
    }
    return st;
}

fx_status fx_sender_set_pipe(fx_sender *sender, const fx_pipe *pipe, fx_error *err)
{
    fx_party *party = &sender->party;
    FX_TRY(check_pipe(pipe, err));
    fx_status st = fx_party_enter(party, err);
    const fx_pipe *old = party->pipe;
    party->pipe = fx_pipe_share(pipe);
    if (st == FX_OK)
        st = fx_party_keep(party, &party->state, err);
    if (st != FX_OK)
        party->pipe = old;
    fx_pipe_free((fx_pipe *)(st == FX_OK ? old : pipe));
    fx_party_leave(party);
    return st;
}

/* One message under way. Starts with its first four. */
typedef struct {
    fx_sender *sender;
    fx_heading heading;
    fx_sending how;
    const uint64_t *checksum; /* Of the model as it was given, if that is known. */

    fx_model *model, *stored; /* With its round and roles; and that, cast as the pipe stores it. */
    fx_model *result, *residual; /* Indexes. */
    fx_state_draft next;
    fx_overrun overrun;
} sending;

static fx_status take_model(sending *self, const fx_model *given, fx_error *err)
{
    FX_TRY(fx_check_round(self->heading.round, err));
    FX_TRY(fx_view_new(&self->model, given, err));
    FX_TRY(fx_model_index_names(self->model, err));
    FX_TRY(fx_roles_settle(self->model, self->model, err));
    self->model->has_round = true;
    self->model->round = self->heading.round;
    FX_TRY(fx_pipe_cast(&self->stored, self->sender->party.pipe, self->model, err));
    FX_TRY(fx_view_new(&self->result, self->stored, err));
    return fx_model_index_names(self->result, err);
}

static bool is_stored_as_given(const sending *self)
{
    for (size_t i = 0; i < self->model->count; i++)
        if (self->stored->tensors[i].dtype != self->model->tensors[i].dtype)
            return false;
    return true;
}

static fx_status follow(sending *self, const fx_party *party, fx_error *err)
{
    const fx_context *ctx = &party->pipe->caller.ctx;
    fx_state_record *record = &self->next.state.record;
    record->has_round = true;
    record->round = self->heading.round;
    record->base = party->after[FX_PART_BASE]->checksum;
    if (self->checksum && is_stored_as_given(self))
        record->inputs = *self->checksum;
    else
        FX_TRY(fx_model_checksum(self->stored, &record->inputs, ctx, err));
    FX_TRY(fx_state_follow(&self->next.state, &party->state, ctx, err));
    return fx_residual_index(&self->residual, self->stored, err);
}

static fx_status encode(sending *self, fx_bytes **message, fx_error *err)
{
    fx_party *party = &self->sender->party;
    fx_state_draft *next = &self->next;
    fx_pack_options options = {
        .base = self->how == FX_SEND_WHOLE ? NULL : party->state.after[FX_PART_BASE],
        .subject = fx_subject_of(self->heading),
        .result = self->result,
        .overrun = &self->overrun};
    *next = (fx_state_draft){party, .state.record.kind = FX_KIND_SENDER};
    if (options.base && fx_pipe_is_lossy(party->pipe)) {
        options.pipeline = &party->pipe->pipeline;
        options.keeps_loss = self->sender->keeps_residual;
        FX_TRY(fx_pipeline_check_rate(options.pipeline, true, options.keeps_loss, err));
    }
    if (options.keeps_loss) {
        FX_TRY(follow(self, party, err));
        options.residual = next->state.before[FX_PART_RESIDUAL];
        next->residual = self->residual;
    }
    if (self->how == FX_SEND_AND_STAY) {
        next->state.after[FX_PART_BASE] = options.base;
        next->state.subject = party->state.subject;
    } else {
        next->base = self->stored;
    }

    bool changes_state = next->base || next->residual;
    if (changes_state)
        FX_TRY(fx_state_draft_begin(next, &options, err));
    FX_TRY(fx_message_write(message, party->pipe, self->stored, options, err));
    return changes_state ? fx_state_draft_commit(next, **message, options.base, err) : FX_OK;
}

static fx_status send_model(sending *self, const fx_model *model, fx_bytes **message, fx_error *err)
{
    fx_party *party = &self->sender->party;
    fx_status st = fx_party_enter(party, err);
    if (st == FX_OK)
        st = take_model(self, model, err);
    if (st == FX_OK)
        st = encode(self, message, err);
    fx_state_draft_release(&self->next);
    fx_pipe *pipe = fx_pipe_share(party->pipe);
    if (st == FX_OK)
        self->sender->overrun = self->overrun;
    fx_party_leave(party);

    if (st == FX_OK) {
        fx_pipe_report_casts(pipe, self->stored);
    } else {
        fx_bytes_free(*message);
        *message = NULL;
    }
    fx_pipe_free(pipe);
    fx_model_free(self->residual);
    fx_model_free(self->result);
    fx_model_free(self->stored);
    fx_model_free(self->model);
    return st;
}

fx_status fx_sender_send(fx_sender *sender, const fx_array *arrays, size_t count,
                         fx_heading heading, fx_bytes **message, fx_error *err)
{
    fx_model *model = NULL;
    *message = NULL;
    fx_status st = fx_model_over_arrays(&model, arrays, count, err);
    if (st == FX_OK)
        st = send_model(&(sending){sender, heading, .how = FX_SEND_AND_ADVANCE}, model, message,
                        err);
    fx_model_free(model);
    return st;
}

fx_status fx_sender_send_snapshot(fx_sender *sender, const fx_snapshot *model, fx_heading heading,
                                  fx_sending how, fx_bytes **message, fx_error *err)
{
    *message = NULL;
    sending self = {sender, heading, how, .checksum = &model->checksum};
    return send_model(&self, model->model, message, err);
}

static bool has_heading(const fx_snapshot *snapshot, fx_heading heading)
{
    return snapshot->model->round == heading.round &&
           fx_span_equal(fx_span_of(snapshot->subject), fx_subject_of(heading));
}

static fx_status adopt(fx_party *party, fx_snapshot *base, fx_heading heading, fx_error *err)
{
    if (!party->path && (!base || (!base->is_lazy && has_heading(base, heading)))) {
        fx_party_set_part(party, FX_PART_BASE, base);
        return FX_OK;
    }
    if (base && base->model->count == 0)
        return fx_fail(err, FX_ERR_USAGE, "a base needs at least one array");
    fx_snapshot *headed = NULL;
    fx_state next = party->state;
    next.subject = fx_subject_of(heading);
    fx_status st = base ? fx_snapshot_show(&headed, base, heading.round, next.subject, err) : FX_OK;
    if (st == FX_OK) {
        next.after[FX_PART_BASE] = base ? headed->model : NULL;
        st = fx_party_keep(party, &next, err);
    }
    fx_snapshot_free(headed);
    return st;
}

fx_status fx_sender_adopt(fx_sender *sender, fx_snapshot *base, fx_heading heading, fx_error *err)
{
    fx_party *party = &sender->party;
    FX_TRY(fx_check_round(heading.round, err));
    fx_status st = fx_party_enter(party, err);
    bool has_it = base && base == party->after[FX_PART_BASE] && has_heading(base, heading);
    if (st == FX_OK && !has_it)
        st = adopt(party, base, heading, err);
    fx_party_leave(party);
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
    fx_status st = fx_party_enter(party, err);
    fresh.after[FX_PART_BASE] = party->state.after[FX_PART_BASE];
    fresh.subject = party->state.subject;
    if (st == FX_OK && round < party->state.record.round)
        st = fx_party_keep(party, &fresh, err);
    fx_party_leave(party);
    return st;
}

fx_status fx_sender_whole(fx_sender *sender, const char *subject, fx_bytes **message, fx_error *err)
{
    fx_party *party = &sender->party;
    *message = NULL;
    fx_status st = fx_party_enter(party, err);
    const fx_snapshot *base = party->after[FX_PART_BASE];
    if (st == FX_OK && base)
        st = fx_message_write(
            message, party->pipe, base->model,
            (fx_pack_options){.subject = fx_span_of(subject ? subject : base->subject)}, err);
    else if (st == FX_OK)
        st = fx_fail_with_hint(err, FX_ERR_USAGE, "send a model first, or set the base",
                               "the sender has no base");
    fx_party_leave(party);
    return st;
}

fx_party *fx_sender_party(fx_sender *sender)
{
    return &sender->party;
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
    if (!sender)
        return;
    fx_party_release(&sender->party);
    fx_pipe_free((fx_pipe *)sender->party.pipe);
    free(sender);
}
