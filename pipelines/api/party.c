/* Holds the parts of a state as snapshots. */
#include "pipelines/api/party.h"

#include <stdlib.h>

#include "pipelines/api/party_file.h"

void fx_party_init(fx_party *party, const fx_pipe *pipe, const char *kind)
{
    *party = (fx_party){pipe, PTHREAD_MUTEX_INITIALIZER, .state.record.kind = kind};
}

void fx_party_release(fx_party *party)
{
    for (fx_part p = 0; p < FX_PARTS; p++) {
        fx_snapshot_free(party->before[p]);
        fx_snapshot_free(party->after[p]);
    }
    fx_snapshot_free(party->file);
    free(party->path);
}

fx_status fx_party_enter(fx_party *party, fx_error *err)
{
    pthread_mutex_lock(&party->lock);
    return party->path ? fx_party_file_lock(party, err) : FX_OK;
}

void fx_party_leave(fx_party *party)
{
    fx_lock_release(&party->file_lock);
    pthread_mutex_unlock(&party->lock);
}

void fx_party_set_part(fx_party *party, fx_part part, fx_snapshot *after)
{
    fx_snapshot_hold(&party->after[part], after);
    party->state.after[part] = after ? after->model : NULL;
    if (part == FX_PART_BASE)
        party->state.subject = fx_span_of(after ? after->subject : "");
}

static fx_status take_part(fx_snapshot **taken, const fx_party *party, fx_part p,
                           const fx_model *part, fx_span subject, fx_error *err)
{
    if (part && part != party->state.before[p] && part != party->state.after[p])
        return fx_snapshot_of(taken, part, subject, &party->pipe->caller.ctx, err);
    if (part)
        *taken =
            fx_snapshot_share(part == party->state.after[p] ? party->after[p] : party->before[p]);
    return FX_OK;
}

void fx_party_take_parts(fx_party *party, const fx_party *other, fx_state_record record)
{
    for (fx_part p = 0; p < FX_PARTS; p++) {
        fx_snapshot_hold(&party->before[p], other->before[p]);
        party->state.before[p] = other->before[p] ? other->before[p]->model : NULL;
        fx_party_set_part(party, p, other->after[p]);
    }
    party->state.record = record;
}

fx_status fx_party_keep(fx_party *party, const fx_state *next, fx_error *err)
{
    if (party->path)
        return fx_party_file_write(party, next, err);
    fx_party taken = {0};
    fx_status st = FX_OK;
    for (fx_part p = 0; st == FX_OK && p < FX_PARTS; p++) {
        st = take_part(&taken.before[p], party, p, next->before[p], next->subject, err);
        if (st == FX_OK)
            st = take_part(&taken.after[p], party, p, next->after[p], next->subject, err);
    }
    if (st == FX_OK)
        fx_party_take_parts(party, &taken, next->record);
    fx_party_release(&taken);
    return st;
}

fx_snapshot *fx_party_base(fx_party *party)
{
    pthread_mutex_lock(&party->lock);
    fx_snapshot *base = fx_snapshot_share(party->after[FX_PART_BASE]);
    pthread_mutex_unlock(&party->lock);
    return base;
}

void fx_party_set_base(fx_party *party, fx_snapshot *base)
{
    pthread_mutex_lock(&party->lock);
    fx_party_set_part(party, FX_PART_BASE, base);
    pthread_mutex_unlock(&party->lock);
}

fx_status fx_party_save(fx_party *party, fx_bytes **state, fx_error *err)
{
    fx_buf bytes = {0};
    fx_status st = fx_party_enter(party, err);
    fx_pipeline exact = fx_pipeline_exact(&party->pipe->pipeline);
    fx_state_target target = {fx_proto_writer_into(&bytes), &exact, fx_pipe_keys(party->pipe)};
    if (st == FX_OK)
        st = fx_state_write(&party->state, &target, &party->pipe->caller.ctx, err);
    fx_party_leave(party);
    st = fx_bytes_take(state, &bytes, st, err);
    return fx_wrap(err, st, "cannot save the state");
}

fx_status fx_party_restore(fx_party *party, fx_bytes state, fx_error *err)
{
    fx_model *file = NULL;
    fx_state saved = {0};
    fx_status st = fx_party_enter(party, err);
    if (st == FX_OK)
        st = fx_message_open(&file, "saved state", party->pipe, state, err);
    if (st == FX_OK)
        st = fx_state_open(&saved, file, party->state.record.kind, err);
    if (st == FX_OK)
        st = fx_party_keep(party, &saved, err);
    fx_party_leave(party);
    fx_state_release(&saved);
    fx_model_free(file);
    return st;
}
