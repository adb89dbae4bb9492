/* A saved state is one exact message with the base's round. Its first tensor is the base's subject,
 * and the others are named "base/NAME" and "residual/NAME". */
#include "pipelines/api/party.h"

static const char subject_name[] = "subject", base_prefix[] = "base/",
                  residual_prefix[] = "residual/";

void fx_party_init(fx_party *party, const fx_pipe *pipe, const char *state_subject)
{
    *party = (fx_party){pipe, state_subject, .lock = PTHREAD_MUTEX_INITIALIZER};
}

fx_snapshot *fx_party_base(fx_party *party)
{
    pthread_mutex_lock(&party->lock);
    fx_snapshot *base = fx_snapshot_share(party->base);
    pthread_mutex_unlock(&party->lock);
    return base;
}

void fx_party_set_base(fx_party *party, fx_snapshot *base)
{
    pthread_mutex_lock(&party->lock);
    fx_snapshot_hold(&party->base, base);
    pthread_mutex_unlock(&party->lock);
}

static size_t count_of(const fx_snapshot *part)
{
    return part ? fx_snapshot_count(part) : 0;
}

static fx_status list_part(fx_array *arrays, const fx_snapshot *part, const char *prefix,
                           fx_arena *arena, fx_error *err)
{
    for (size_t i = 0; i < count_of(part); i++) {
        arrays[i] = fx_snapshot_array(part, i);
        arrays[i].name = fx_arena_printf(arena, "%s%s", prefix, arrays[i].name);
        if (!arrays[i].name)
            return fx_out_of_memory(err);
    }
    return FX_OK;
}

static fx_status save(const fx_party *party, fx_bytes **state, fx_arena *arena, fx_error *err)
{
    size_t residual_at = 1 + count_of(party->base), count = residual_at + count_of(party->residual);
    fx_array *arrays = FX_NEW(arena, fx_array, count);
    if (!arrays)
        return fx_out_of_memory(err);
    fx_heading heading = party->base ? fx_snapshot_heading(party->base) : (fx_heading){0, ""};
    uint64_t length = strlen(heading.subject);
    arrays[0] = (fx_array){subject_name, "uint8", 1, &length, (void *)heading.subject, length};
    FX_TRY(list_part(arrays + 1, party->base, base_prefix, arena, err));
    FX_TRY(list_part(arrays + residual_at, party->residual, residual_prefix, arena, err));
    heading.subject = party->state_subject;
    return fx_pipe_encode_exact(party->pipe, arrays, count, heading, state, err);
}

fx_status fx_party_save(fx_party *party, fx_bytes **state, fx_error *err)
{
    fx_arena arena = {0};
    *state = NULL;
    pthread_mutex_lock(&party->lock);
    fx_status st = save(party, state, &arena, err);
    pthread_mutex_unlock(&party->lock);
    fx_arena_release(&arena);
    return fx_wrap(err, st, "cannot save the state");
}

/* Leaves `part` NULL if no name has the prefix. */
static fx_status take_part(fx_snapshot **part, const fx_snapshot *saved, const char *prefix,
                           fx_arena *arena, fx_error *err)
{
    fx_array *arrays = FX_NEW(arena, fx_array, count_of(saved)), text = fx_snapshot_array(saved, 0);
    fx_heading heading = {saved->model->round, fx_arena_copy(arena, text.data, text.size)};
    if (!arrays || !heading.subject)
        return fx_out_of_memory(err);
    size_t count = 0;
    for (size_t i = 1; i < count_of(saved); i++) {
        arrays[count] = fx_snapshot_array(saved, i);
        if (fx_starts_with(arrays[count].name, prefix))
            arrays[count++].name += strlen(prefix);
    }
    return count ? fx_snapshot_new(part, arrays, count, heading, err) : FX_OK;
}

fx_status fx_party_restore(fx_party *party, fx_bytes state, fx_error *err)
{
    fx_snapshot *saved = NULL, *base = NULL, *residual = NULL;
    fx_arena arena = {0};
    fx_message_request request = {"saved state", .demand = {FX_ANY_ROUND, party->state_subject}};
    fx_status st = fx_message_read(&saved, party->pipe, state, &request, err);
    if (st == FX_OK)
        st = take_part(&base, saved, base_prefix, &arena, err);
    if (st == FX_OK)
        st = take_part(&residual, saved, residual_prefix, &arena, err);
    if (st == FX_OK) {
        pthread_mutex_lock(&party->lock);
        fx_snapshot_hold(&party->base, base);
        fx_snapshot_hold(&party->residual, residual);
        pthread_mutex_unlock(&party->lock);
    }
    fx_snapshot_free(saved);
    fx_snapshot_free(base);
    fx_snapshot_free(residual);
    fx_arena_release(&arena);
    return st;
}

void fx_party_release(fx_party *party)
{
    fx_snapshot_free(party->base);
    fx_snapshot_free(party->residual);
}
