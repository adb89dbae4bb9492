/* Opens a round's file, and those of the rounds that it needs. */
#include "core/base/path.h"
#include "core/measure/fingerprint.h"
#include "pipelines/model_file.h"
#include "pipelines/pbuf/difference.h"
#include "pipelines/pbuf/unpack.h"
#include "pipelines/rounds/history/history.h"
#include "pipelines/stages/recipients.h"

static fx_status open_file(const fx_history *h, const fx_round *round, fx_model **model,
                           const fx_read_options *options, fx_error *err)
{
    fx_arena arena = {0};
    const char *path = fx_path_join(&arena, h->folder, round->file);
    fx_status st = path ? fx_model_open(model, path, options, err) : fx_out_of_memory(err);
    fx_arena_release(&arena);
    return st;
}

static fx_status not_as_recorded(const fx_model *model, fx_error *err)
{
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        FX_HINT("restore it from a copy; '%s history verify' names the rounds that need it",
                fx_program()),
        "'%s' is not the file that the history recorded", model->path);
}

static fx_status pruned(const fx_history *h, const fx_round *round, fx_error *err)
{
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             FX_HINT("'%s history list' shows what is left", fx_program()),
                             "round %d was pruned from '%s'", round->round, h->folder);
}

static bool has_checksum(const fx_round *round, uint64_t checksum)
{
    return fx_starts_with(round->fingerprint, fx_checksum_label(checksum).text);
}

static fx_status load(const fx_history *h, const fx_round *round, fx_model **model,
                      uint64_t *checksum, const fx_read_options *options, fx_error *err)
{
    FX_TRY(open_file(h, round, model, options, err));
    fx_model *m = *model;
    const fx_packing *packing = fx_packing_of(m);
    if (!packing || m->size != round->size || m->round != round->round ||
        packing->base.exists != (round->base != 0) ||
        packing->encrypted != fx_round_is_encrypted(round))
        return not_as_recorded(m, err);
    FX_TRY(fx_checksum_of(m, checksum, options->ctx, err));
    if (round->fingerprint && !has_checksum(round, *checksum))
        return not_as_recorded(m, err);
    if (!round->base)
        return FX_OK;

    const fx_note *note;
    uint64_t base_checksum;
    FX_TRY(fx_note_of(m, &note, err));
    FX_TRY(load(h, fx_history_numbered(h, round->base), &m->owned, &base_checksum, options, err));
    return base_checksum == note->base_checksum ? fx_attach_base(m, m->owned, err)
                                                : not_as_recorded(m->owned, err);
}

fx_status fx_history_link(const fx_history *h, const fx_round *round, fx_model **model,
                          const fx_read_options *options, fx_error *err)
{
    uint64_t checksum;
    if (round->is_pruned)
        return pruned(h, round, err);
    if (fx_history_depth(h, round) == SIZE_MAX)
        return fx_fail_with_hint(
            err, FX_ERR_DATA, FX_HINT("'%s history verify' says what is damaged", fx_program()),
            "round %d needs a round that '%s' has lost", round->round, h->log_path);
    fx_status st = load(h, round, model, &checksum, options, err);
    if (st != FX_OK && fx_round_was_pruned_since(h, round))
        return pruned(h, round, err);
    return fx_wrap(err, st, "round %d", round->round);
}

fx_status fx_history_load(const fx_history *h, const fx_round *round, fx_model **model,
                          const fx_read_options *options, fx_error *err)
{
    FX_TRY(fx_history_link(h, round, model, options, err));
    fx_status st = fx_check_binding(*model, options->ctx, err);
    st = st == FX_ERR_BASE ? FX_ERR_DATA : st;
    return fx_wrap(err, st, "round %d", round->round);
}

bool fx_round_is_for(const fx_model *model, const fx_key *key)
{
    return fx_recipients_include(fx_stanzas_of(fx_packing_of(model)), fx_key_id_label(key->id));
}

fx_status fx_history_keep_salt(const fx_history *h, fx_keyring *audience,
                               const fx_read_options *options, fx_error *err)
{
    if (!audience || !audience->passphrase || !h->count)
        return FX_OK;
    fx_model *last = NULL;
    fx_status st = open_file(h, &h->rounds[h->count - 1], &last, options, err);
    if (st == FX_OK && fx_states_checksum(last))
        st = fx_note_of(last, &(const fx_note *){0}, err);
    if (st == FX_OK)
        fx_recipients_follow(audience, options->keys);
    fx_model_free(last);
    return st == FX_ERR_DATA ? FX_OK : st;
}

static fx_status matches(const fx_history *h, const fx_round *round, uint64_t checksum, bool *match,
                         const fx_read_options *options, fx_error *err)
{
    *match = round->fingerprint && has_checksum(round, checksum);
    if (round->fingerprint)
        return FX_OK;
    fx_model *model = NULL;
    uint64_t stated;
    fx_status st = open_file(h, round, &model, options, err);
    if (st == FX_OK)
        st = fx_checksum_of(model, &stated, options->ctx, err);
    *match = st == FX_OK && stated == checksum;
    fx_model_free(model);
    return st == FX_ERR_DATA ? FX_OK : st;
}

fx_status fx_history_match(const fx_history *h, uint64_t checksum, const fx_round **round,
                           const fx_read_options *options, fx_error *err)
{
    bool match = false;
    for (size_t i = h->count; !match && i--;) {
        *round = &h->rounds[i];
        if (fx_history_depth(h, *round) != SIZE_MAX)
            FX_TRY(matches(h, *round, checksum, &match, options, err));
    }
    *round = match ? *round : NULL;
    return FX_OK;
}

fx_status fx_history_find_base(void *user, uint64_t checksum, fx_model **base, fx_error *err)
{
    const fx_history_source *source = user;
    const fx_round *round;
    FX_TRY(fx_history_match(source->history, checksum, &round, &source->options, err));
    return round ? fx_history_link(source->history, round, base, &source->options, err) : FX_OK;
}
