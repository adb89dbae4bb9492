/* Holds each file to its hash, and each round to its fingerprint. */
#include "pipelines/rounds/history/audit.h"

#include <inttypes.h>

#include "core/base/limits.h"
#include "core/base/path.h"
#include "core/measure/tap.h"
#include "pipelines/model_file.h"
#include "pipelines/pbuf/difference.h"
#include "pipelines/rounds/history/log.h"

typedef enum { UNREAD, IN_DOUBT, DECODES } finding;

typedef struct {
    const fx_history *history;
    fx_audit *audit;
    const fx_read_options *options;
    finding *values; /* Of each round. */
    /* Progress is in the files' bytes. Each counts twice: when it is decoded, and when hashed. */
    uint64_t done, at_hand, total;
} auditor;

static void show_progress(void *user, uint64_t done, uint64_t total)
{
    const auditor *a = user;
    const fx_context *ctx = a->options->ctx;
    double share = total ? (double)done / (double)total : 1;
    if (ctx->progress)
        ctx->progress(ctx->user, a->done + (uint64_t)(share * (double)a->at_hand), a->total);
}

/* For work that stands for so many bytes of the whole. */
static fx_context begin_work(auditor *a, uint64_t size)
{
    a->done += a->at_hand;
    a->at_hand = size;
    return (fx_context){.threads = a->options->ctx->threads, .progress = show_progress, .user = a};
}

static fx_status check_file(auditor *a, const fx_round *round, const char *path, fx_error *err)
{
    fx_label hash;
    fx_context ctx = begin_work(a, round->size);
    if (!fx_path_exists(path))
        return fx_reject(err, "'%s' is missing", path);
    FX_TRY(fx_log_hash_file(path, &hash, &ctx, err));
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

static size_t position_of(const auditor *a, const fx_round *round)
{
    return (size_t)(round - a->history->rounds);
}

static const fx_round *unread_base(const auditor *a, const fx_round *round)
{
    const fx_round *base = round->base ? fx_history_numbered(a->history, round->base) : NULL;
    return base && a->values[position_of(a, base)] == UNREAD ? base : NULL;
}

/* To decode a round is to decode all that it needs, so taps check those on the way. */
static fx_status check_chain(auditor *a, const fx_round *last, const fx_model *model, fx_error *err)
{
    struct {
        const fx_round *round;
        const fx_model *model;
        fx_model *tap;
    } links[FX_MAX_CHAIN + 1] = {{last, model, NULL}};
    size_t count = 1;
    uint64_t size = 0;
    fx_status st = FX_OK;
    for (const fx_round *base = last; st == FX_OK && (base = unread_base(a, base)); count++) {
        links[count].round = base;
        links[count].model = model->owned;
        st = fx_tap_new(&links[count].tap, model->owned, err);
        if (st == FX_OK)
            st = fx_attach_base(model, links[count].tap, err);
        model = model->owned;
    }
    for (size_t i = 0; i < count; i++) {
        size += a->values[position_of(a, links[i].round)] == UNREAD ? links[i].round->size : 0;
        a->values[position_of(a, links[i].round)] = IN_DOUBT;
    }
    fx_context ctx = begin_work(a, size), quiet = {.threads = ctx.threads};
    for (size_t i = 0; st == FX_OK && i < count; i++) {
        if (links[i].tap)
            st = fx_tap_finish(links[i].tap, &quiet, err);
        if (st == FX_OK)
            st = check_fingerprint(links[i].round, links[i].model, &ctx, err);
        if (st == FX_OK)
            a->values[position_of(a, links[i].round)] = DECODES;
    }
    for (size_t i = 0; i < count; i++)
        fx_model_free(links[i].tap);
    return st;
}

static fx_status check_values(auditor *a, const fx_round *round, fx_error *err)
{
    if (a->values[position_of(a, round)] == DECODES)
        return FX_OK;
    fx_model *model = NULL;
    fx_status st = fx_history_link(a->history, round, &model, a->options, err);
    if (st == FX_OK)
        st = check_chain(a, round, model, err);
    fx_model_free(model);
    return st;
}

/* From the end, so that each chain is read once. A fault here could be any link's: it leaves them
 * in doubt, and each is read again when it is judged. */
static void read_chains(auditor *a)
{
    for (size_t i = a->history->count; i--;)
        if (a->values[i] == UNREAD && !a->history->rounds[i].is_pruned)
            (void)check_values(a, &a->history->rounds[i], &(fx_error){0});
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

static fx_status judge(auditor *a, const fx_round *round, fx_verdict *verdict, fx_error *err)
{
    const char *path = fx_path_join(&a->audit->arena, a->history->folder, round->file);
    if (!path)
        return fx_out_of_memory(err);
    if (round->base)
        FX_TRY(inherit(a, round, verdict, err));

    bool is_locked = false;
    fx_error fault = {0};
    fx_status st = check_file(a, round, path, &fault);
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
    auditor a = {h, audit, options, .values = NULL};
    a.values = FX_NEW(&audit->arena, finding, h->count);
    audit->verdicts = FX_NEW(&audit->arena, fx_verdict, h->count);
    if (!a.values || !audit->verdicts)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < h->count; i++)
        a.total += h->rounds[i].is_pruned ? 0 : 2 * h->rounds[i].size;
    read_chains(&a);
    for (size_t i = 0; i < h->count; i++) {
        fx_verdict *verdict = &audit->verdicts[i];
        *verdict = (fx_verdict){.state = h->rounds[i].is_pruned ? FX_ROUND_PRUNED : FX_ROUND_WHOLE};
        if (!h->rounds[i].is_pruned)
            FX_TRY(judge(&a, &h->rounds[i], verdict, err));
        audit->in_state[verdict->state]++;
    }
    if (options->ctx->progress)
        options->ctx->progress(options->ctx->user, a.total, a.total);
    return FX_OK;
}

void fx_audit_release(fx_audit *audit)
{
    fx_arena_release(&audit->arena);
    *audit = (fx_audit){0};
}
