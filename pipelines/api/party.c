/* Holds the parts of a state as snapshots, which may be views of its open file. Files are replaced
 * and never changed, so whoever holds a part can go on reading it. */
#include "pipelines/api/party.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "core/base/path.h"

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

void fx_party_set_part(fx_party *party, fx_part part, fx_snapshot *after)
{
    fx_snapshot_hold(&party->after[part], after);
    party->state.after[part] = after ? after->model : NULL;
    if (part == FX_PART_BASE)
        party->state.subject = fx_span_of(after ? after->subject : "");
}

static void take_over(fx_party *party, const fx_party *other, fx_state_record record)
{
    for (fx_part p = 0; p < FX_PARTS; p++) {
        fx_snapshot_hold(&party->before[p], other->before[p]);
        party->state.before[p] = other->before[p] ? other->before[p]->model : NULL;
        fx_party_set_part(party, p, other->after[p]);
    }
    party->state.record = record;
}

/* Takes the view from the state, which would else free it. */
static fx_status take_view(fx_snapshot **part, const fx_model **view, fx_snapshot *file,
                           fx_span subject, fx_error *err)
{
    if (!*view)
        return FX_OK;
    FX_TRY(fx_snapshot_begin_lazy(part, err));
    (*part)->model = (fx_model *)*view;
    (*part)->sources[0] = fx_snapshot_share(file);
    *view = NULL;
    return fx_snapshot_label(*part, file->model->round, subject, err);
}

static fx_status read_parts(fx_party *found, fx_state *state, const fx_party *party, fx_error *err)
{
    fx_read_options options = fx_pipe_reading(party->pipe);
    options.is_state = true;
    FX_TRY(fx_snapshot_of_file(&found->file, party->pipe, party->path, options, err));
    FX_TRY(fx_state_open(state, found->file->model, party->state.record.kind, err));
    fx_span subject = state->subject.size ? state->subject : fx_span_of("");
    for (fx_part p = 0; p < FX_PARTS; p++) {
        FX_TRY(take_view(&found->before[p], &state->before[p], found->file, subject, err));
        FX_TRY(take_view(&found->after[p], &state->after[p], found->file, subject, err));
    }
    fx_snapshot *base = found->after[FX_PART_BASE];
    return base ? fx_snapshot_seal(base, &party->pipe->caller.ctx, err) : FX_OK;
}

static fx_status load(fx_party *party, fx_error *err)
{
    fx_party found = {0};
    fx_state state = {0};
    fx_status st = read_parts(&found, &state, party, err);
    if (st == FX_OK) {
        take_over(party, &found, state.record);
        fx_snapshot_hold(&party->file, found.file);
    } else if (st == FX_ERR_DATA) {
        fx_error_hint(err, "use the pipeline and key that wrote it, or remove it to start afresh");
    }
    fx_state_release(&state);
    fx_party_release(&found);
    return st;
}

fx_status fx_party_file_begin(fx_party_file *next, const fx_party *party, fx_error *err)
{
    const fx_pipe *pipe = party->pipe;
    if (fx_pipeline_encrypts(&pipe->pipeline) && !fx_keyring_has_secret_key(fx_pipe_keys(pipe)))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "give the pipeline a 'key_file' too",
                                 "'%s' could not be read back with public keys alone", party->path);
    bool is_locked = party->file_lock.is_held;
    if (is_locked)
        fx_outfile_sweep(party->path);
    fx_outfile_options options = {
        .replace = is_locked, .seeks = true, .mode = 0600, .force_mode = true};
    fx_status st = fx_outfile_new(&next->out, party->path, options, err);
    FX_TRY(fx_wrap(err, st, "cannot write '%s'", party->path));
    next->exact = fx_pipeline_exact(&party->pipe->pipeline);
    next->target =
        (fx_state_target){fx_proto_writer_for(next->out), &next->exact, fx_pipe_keys(party->pipe)};
    return FX_OK;
}

fx_status fx_party_file_commit(fx_party_file *next, fx_party *party, fx_error *err)
{
    fx_status st = fx_outfile_commit(next->out, err);
    FX_TRY(fx_wrap(err, st, "cannot write '%s'", party->path));
    return load(party, err);
}

static fx_status write_file(fx_party *party, const fx_state *state, fx_error *err)
{
    fx_party_file next = {0};
    fx_status st = fx_party_file_begin(&next, party, err);
    if (st == FX_OK) {
        st = fx_state_write(state, &next.target, &party->pipe->caller.ctx, err);
        st = fx_wrap(err, st, "cannot write '%s'", party->path);
    }
    if (st == FX_OK)
        st = fx_party_file_commit(&next, party, err);
    fx_outfile_free(next.out);
    return st;
}

static bool is_as_last_seen(const fx_party *party)
{
    struct stat seen, now;
    return party->file && fstat(party->file->model->input.fd, &seen) == 0 &&
           fstat(party->file_lock.fd, &now) == 0 && fx_same_file(&seen, &now);
}

static fx_status create(fx_party *party, fx_error *err)
{
    fx_arena arena = {0};
    const char *folder = fx_path_parent(&arena, party->path);
    fx_status st = folder ? fx_path_make_folder(folder, err) : fx_out_of_memory(err);
    fx_arena_release(&arena);
    FX_TRY(st);
    st = write_file(party, &party->state, err);
    return fx_path_is_file(party->path) ? FX_OK : st; /* Another may have been first. */
}

/* Also reads the index of a file that is another than was last seen, and makes a missing one. */
static fx_status lock_file(fx_party *party, fx_error *err)
{
    if (lstat(party->path, &(struct stat){0}) == 0 && !fx_path_is_file(party->path))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "name a file of its own",
                                 "'%s' is not a regular file, and cannot keep a state",
                                 party->path);
    FX_TRY(fx_lock_file(&party->file_lock, party->path, err));
    while (!party->file_lock.is_held) {
        FX_TRY(create(party, err));
        FX_TRY(fx_lock_file(&party->file_lock, party->path, err));
    }
    return is_as_last_seen(party) ? FX_OK : load(party, err);
}

fx_status fx_party_enter(fx_party *party, fx_error *err)
{
    pthread_mutex_lock(&party->lock);
    return party->path ? lock_file(party, err) : FX_OK;
}

void fx_party_leave(fx_party *party)
{
    fx_lock_release(&party->file_lock);
    pthread_mutex_unlock(&party->lock);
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

fx_status fx_party_keep(fx_party *party, const fx_state *next, fx_error *err)
{
    if (party->path)
        return write_file(party, next, err);
    fx_party taken = {0};
    fx_status st = FX_OK;
    for (fx_part p = 0; st == FX_OK && p < FX_PARTS; p++) {
        st = take_part(&taken.before[p], party, p, next->before[p], next->subject, err);
        if (st == FX_OK)
            st = take_part(&taken.after[p], party, p, next->after[p], next->subject, err);
    }
    if (st == FX_OK)
        take_over(party, &taken, next->record);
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
