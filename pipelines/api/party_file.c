/* A part is a view of the open file. Files are replaced and never changed, so whoever holds a part
 * can go on reading it. */
#include "pipelines/api/party_file.h"

#include <sys/stat.h>

#include "core/base/path.h"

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
        fx_party_take_parts(party, &found, state.record);
        fx_snapshot_hold(&party->file, found.file);
    } else if (st == FX_ERR_DATA) {
        fx_error_hint(err, "use the pipeline and key that wrote it, or remove it to start afresh");
    }
    fx_state_release(&state);
    fx_party_release(&found);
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
    st = fx_party_file_write(party, &party->state, err);
    return fx_path_is_file(party->path) ? FX_OK : st; /* Another may have been first. */
}

fx_status fx_party_file_lock(fx_party *party, fx_error *err)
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

fx_status fx_party_file_write(fx_party *party, const fx_state *state, fx_error *err)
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
