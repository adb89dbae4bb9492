/* Holds each file to its hash, and each round to its fingerprint. */
#include "pipelines/rounds/history/audit.h"

#include <inttypes.h>

#include "core/base/path.h"
#include "core/measure/fingerprint.h"
#include "pipelines/model_file.h"
#include "pipelines/pbuf/difference.h"
#include "pipelines/rounds/history/log.h"

typedef struct {
    const fx_history *history;
    fx_audit *audit;
    const fx_read_options *options;
} auditor;

static fx_status check_file(const fx_round *round, const char *path, fx_error *err)
{
    fx_label hash;
    if (!fx_path_exists(path))
        return fx_reject(err, "'%s' is missing", path);
    FX_TRY(fx_log_hash_file(path, &hash, err));
    if (!fx_streq(hash.text, round->file_hash))
        return fx_reject(err, "'%s' does not have the hash that the log records", path);
    return FX_OK;
}

static bool holds_a_key_to(const fx_model *model, const fx_keyring *keys)
{
    for (size_t i = 0; i < keys->count; i++)
        if (keys->keys[i]->kind != FX_KEY_PUBLIC && fx_round_is_for(model, keys->keys[i]))
            return true;
    return false;
}

/* A note that the right key does not open is damage. Any other is only out of reach. */
static fx_status check_key(const auditor *a, const char *path, bool *is_locked, fx_error *err)
{
    fx_model *model = NULL;
    fx_status st = fx_model_open(&model, path, a->options, err);
    if (st == FX_OK && fx_states_checksum(model)) {
        st = fx_note_of(model, &(const fx_note *){0}, err);
        *is_locked = st == FX_ERR_DATA && fx_packing_of(model)->encrypted &&
                     !holds_a_key_to(model, a->options->keys);
    }
    fx_model_free(model);
    return st;
}

static fx_status check_fingerprint(const fx_round *round, const fx_model *model,
                                   const fx_context *ctx, fx_error *err)
{
    const fx_note *note = NULL;
    fx_fingerprint found;
    const char *logged = round->fingerprint;
    if (!logged)
        FX_TRY(fx_note_of(model, &note, err));
    FX_TRY(fx_model_fingerprint(model, &found, ctx, err));
    fx_label label = fx_fingerprint_label(&found);
    fx_span recorded = logged ? fx_span_of(logged) : note->subject;
    if (!fx_span_equal(recorded, fx_span_of(label.text)))
        return fx_reject(err, "'%s' does not decode to the recorded fingerprint", model->path);
    return FX_OK;
}

static fx_status check_values(const auditor *a, const fx_round *round, fx_error *err)
{
    fx_model *model = NULL;
    fx_status st = fx_history_link(a->history, round, &model, a->options, err);
    if (st == FX_OK)
        st = check_fingerprint(round, model, a->options->ctx, err);
    fx_model_free(model);
    return st;
}

/* A base comes before the rounds that need it, so its verdict is in. */
static fx_status inherit(const auditor *a, const fx_round *round, fx_verdict *verdict,
                         fx_error *err)
{
    const fx_round *base = fx_history_numbered(a->history, round->base);
    if (base && !base->is_pruned) {
        *verdict = a->audit->verdicts[base - a->history->rounds];
        return FX_OK;
    }
    verdict->state = FX_ROUND_LOST;
    verdict->reason = fx_arena_printf(&a->audit->arena, "it needs entry %" PRIu64 ", which %s",
                                      round->base, base ? "was pruned" : "the log has lost");
    return verdict->reason ? FX_OK : fx_out_of_memory(err);
}

static fx_status judge(const auditor *a, const fx_round *round, fx_verdict *verdict, fx_error *err)
{
    const char *path = fx_path_join(&a->audit->arena, a->history->folder, round->file);
    if (!path)
        return fx_out_of_memory(err);
    if (round->base)
        FX_TRY(inherit(a, round, verdict, err));

    bool is_locked = false;
    fx_error fault = {0};
    fx_status st = check_file(round, path, &fault);
    if (st == FX_OK && verdict->state == FX_ROUND_WHOLE && fx_round_is_encrypted(round))
        st = check_key(a, path, &is_locked, &fault);
    if (st == FX_OK && verdict->state == FX_ROUND_WHOLE)
        st = check_values(a, round, &fault);
    if (st != FX_OK && !is_locked && fx_round_was_pruned_since(a->history, round)) {
        *verdict = (fx_verdict){.state = FX_ROUND_PRUNED};
        return FX_OK;
    }
    if (st != FX_ERR_DATA) {
        *err = fault;
        return st;
    }
    *verdict = (fx_verdict){is_locked ? FX_ROUND_LOCKED : FX_ROUND_LOST,
                            fx_arena_strdup(&a->audit->arena, fault.message),
                            is_locked ? NULL : round->file};
    return verdict->reason ? FX_OK : fx_out_of_memory(err);
}

fx_status fx_history_audit(const fx_history *h, fx_audit *audit, const fx_read_options *options,
                           fx_error *err)
{
    auditor a = {h, audit, options};
    audit->verdicts = FX_NEW(&audit->arena, fx_verdict, h->count);
    if (!audit->verdicts)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < h->count; i++) {
        fx_verdict *verdict = &audit->verdicts[i];
        *verdict = (fx_verdict){.state = h->rounds[i].is_pruned ? FX_ROUND_PRUNED : FX_ROUND_WHOLE};
        if (!h->rounds[i].is_pruned)
            FX_TRY(judge(&a, &h->rounds[i], verdict, err));
        audit->in_state[verdict->state]++;
    }
    return FX_OK;
}

void fx_audit_release(fx_audit *audit)
{
    fx_arena_release(&audit->arena);
    *audit = (fx_audit){0};
}
