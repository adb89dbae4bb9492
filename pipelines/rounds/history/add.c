/* Stores a round: its file first, and then its line, so the log never names a missing file. */
#include <inttypes.h>
#include <unistd.h>

#include "core/base/limits.h"
#include "core/base/path.h"
#include "core/measure/fingerprint.h"
#include "core/model/view.h"
#include "pipelines/model_file.h"
#include "pipelines/pbuf/difference.h"
#include "pipelines/pbuf/pack.h"
#include "pipelines/rounds/history/log.h"
#include "pipelines/rounds/history/strays.h"

/* Each difference in a chain takes about as long to read as a whole model does, and a damaged file
 * loses those after it. A lossy one is so much smaller that a longer chain pays. */
enum { LONGEST_EXACT_CHAIN = 7, LONGEST_LOSSY_CHAIN = 15 };
/* A difference that saves less than this is not worth depending on another file. */
static const double most_of_whole = 0.97;

typedef struct {
    fx_history *history;
    const fx_new_round *request;
    const fx_read_options *options;
    fx_fingerprint fingerprint;
    fx_model *view; /* With the round that it is stored as. */
    fx_round entry;
    const char *path;
    uint64_t written_checksum;
} adder;

static fx_status sum_chunk(void *user, const fx_packed_chunk *packed, fx_error *err)
{
    (void)err;
    adder *a = user;
    a->written_checksum +=
        fx_chunk_checksum(packed->chunk->tensor, packed->chunk->index, packed->restored);
    return FX_OK;
}

/* `lossy` is the stage whose bytes the model's own file holds against `base`, or NULL. */
static fx_status write_file(adder *a, const fx_model *base, const fx_step *lossy, fx_error *err)
{
    fx_pipeline pipeline = fx_pipeline_lossless(a->request->audience);
    if (lossy)
        pipeline.steps[0] = *lossy;

    fx_label fingerprint = fx_fingerprint_label(&a->fingerprint);
    fx_pack_options packing = {&pipeline,
                               a->request->audience,
                               .base = base,
                               .on_chunk = sum_chunk,
                               .compact_if_tied = true,
                               .user = a};
    /* The log would show the fingerprint to anyone, so an encrypted file has it in its note. */
    packing.compact = a->request->audience;
    packing.subject = fx_span_of(packing.compact ? fingerprint.text : "");
    fx_write_options options = {.ctx = a->options->ctx, .replace = true, .particulars = &packing};
    a->written_checksum = 0;
    FX_TRY(fx_model_save(a->view, a->path, &fx_format_pbuf, &options, &a->entry.size, err));
    if (a->written_checksum != a->fingerprint.checksum)
        return fx_reject(err, "'%s' did not come out exact", a->path);
    return FX_OK;
}

/* A plain round never depends on an encrypted one, nor the other way round. */
static bool is_kept_alike(const adder *a, const fx_round *round)
{
    return fx_round_is_encrypted(round) == (a->request->audience != NULL);
}

/* Whoever the new round is for must be able to read all that it needs. */
static bool audience_can_read(const adder *a, const fx_model *model)
{
    const fx_keyring *audience = a->request->audience;
    for (; audience && model; model = model->owned)
        for (size_t i = 0; i < audience->count; i++)
            if (!fx_round_is_for(model, audience->keys[i]))
                return false;
    return true;
}

/* A base that is damaged, or that no key here opens, only means that another form must serve. */
static fx_status try_difference(adder *a, const fx_round *from, const fx_step *lossy, fx_error *err)
{
    size_t longest = lossy ? LONGEST_LOSSY_CHAIN : LONGEST_EXACT_CHAIN;
    if (!from || fx_history_depth(a->history, from) >= longest || !is_kept_alike(a, from))
        return FX_OK;
    fx_model *base = NULL;
    fx_status st = fx_history_load(a->history, from, &base, a->options, err);
    if (st == FX_OK && !audience_can_read(a, base))
        st = FX_ERR_DATA;
    if (st == FX_OK)
        st = write_file(a, base, lossy, err);
    fx_model_free(base);
    if (st == FX_OK) {
        a->entry.base = from->number;
        a->entry.is_lossy_difference = lossy;
    }
    return st == FX_ERR_DATA ? FX_OK : st;
}

static fx_status try_as_it_arrived(adder *a, fx_error *err)
{
    const fx_model *model = a->request->model;
    if (!fx_is_lossy_difference(model))
        return FX_OK;
    const fx_note *note;
    const fx_round *from;
    FX_TRY(fx_note_of(model, &note, err));
    FX_TRY(fx_history_match(a->history, note->base_checksum, &from, a->options, err));
    return try_difference(a, from, &fx_packing_of(model)->recipe.pipeline.steps[0], err);
}

static bool saves_enough(const adder *a)
{
    const fx_round *whole = &a->entry;
    while (whole->base)
        whole = fx_history_numbered(a->history, whole->base);
    return (double)a->entry.size < most_of_whole * (double)whole->size;
}

static fx_status store(adder *a, fx_error *err)
{
    const fx_history *h = a->history;
    FX_TRY(try_as_it_arrived(a, err));
    if (!a->entry.base && h->count)
        FX_TRY(try_difference(a, &h->rounds[h->count - 1], NULL, err));
    if (a->entry.base && saves_enough(a))
        return FX_OK;
    a->entry.base = 0;
    a->entry.is_lossy_difference = false;
    return write_file(a, NULL, NULL, err);
}

/* As a try that was killed between the file and its line leaves it. */
static bool holds_this_model(const adder *a, const char *path)
{
    fx_model *model = NULL;
    fx_error ignored;
    uint64_t checksum;
    bool is_same = fx_model_open(&model, path, a->options, &ignored) == FX_OK &&
                   fx_checksum_of(model, &checksum, a->options->ctx, &ignored) == FX_OK &&
                   checksum == a->fingerprint.checksum;
    fx_model_free(model);
    return is_same;
}

/* Any other file that no line names may be all that is left of a round whose line was lost. */
static fx_status choose_name(adder *a, fx_error *err)
{
    fx_history *h = a->history;
    a->entry.number = h->last_number;
    do {
        a->entry.file = fx_arena_printf(&h->arena, "%06" PRIu64 "-round-%d.pbuf", ++a->entry.number,
                                        a->request->round);
        a->path = a->entry.file ? fx_path_join(&h->arena, h->folder, a->entry.file) : NULL;
    } while (a->path && fx_path_exists(a->path) && !holds_this_model(a, a->path));
    return a->path ? FX_OK : fx_out_of_memory(err);
}

static fx_status record(adder *a, fx_error *err)
{
    const fx_new_round *request = a->request;
    fx_label file_hash;
    FX_TRY(fx_log_hash_file(a->path, &file_hash, a->options->ctx, err));
    fx_buf fields = {0};
    fx_buf_printf(&fields, " round=%d", request->round);
    if (request->label)
        fx_buf_printf(&fields, " label=%s", request->label);
    fx_log_put_metrics(&fields, request->metrics, request->metric_count);
    fx_buf_printf(&fields, " file=%s size=%" PRIu64, a->entry.file, a->entry.size);
    if (a->entry.base)
        fx_buf_printf(&fields, " base=%" PRIu64 "%s", a->entry.base,
                      a->entry.is_lossy_difference ? " lossy=yes" : "");
    if (!request->audience)
        fx_buf_printf(&fields, " fingerprint=%s", fx_fingerprint_label(&a->fingerprint).text);
    if (request->plan)
        fx_buf_printf(&fields, " plan=%s", request->plan);
    fx_buf_printf(&fields, " file-hash=%s", file_hash.text);
    fx_status st = fx_log_append(a->history, a->entry.number, &fields, err);
    fx_buf_release(&fields);
    return st;
}

/* The run that the model was read from, as "@4.1" is, or else the round's latest. */
static const fx_round *likeliest_run(const fx_history *h, const fx_new_round *request)
{
    const char *file = fx_path_base(request->model->path);
    for (size_t i = 0; !request->label && !request->must_be_latest && i < h->count; i++)
        if (h->rounds[i].round == request->round && fx_streq(h->rounds[i].file, file))
            return &h->rounds[i];
    return fx_history_find_labelled(h, request->round, request->label);
}

/* A copy that is damaged does not count: adding the model again is how a round is mended. */
static fx_status find_same(const adder *a, const fx_round **same, fx_error *err)
{
    const fx_round *run = likeliest_run(a->history, a->request);
    fx_label wanted = fx_fingerprint_label(&a->fingerprint);
    *same = NULL;
    if (!run || !is_kept_alike(a, run) ||
        (run->fingerprint && !fx_streq(run->fingerprint, wanted.text)))
        return FX_OK;
    fx_model *model = NULL;
    fx_fingerprint found;
    fx_status st = fx_history_load(a->history, run, &model, a->options, err);
    if (st == FX_OK)
        st = fx_model_fingerprint(model, &found, a->options->ctx, err);
    if (st == FX_OK && fx_streq(fx_fingerprint_label(&found).text, wanted.text) &&
        audience_can_read(a, model))
        *same = run;
    fx_model_free(model);
    return st == FX_ERR_DATA ? FX_OK : st;
}

/* `round` is the one that gains the metrics, or NULL for a new one. */
static fx_status check_metrics(const fx_round *round, const fx_figure *metrics, size_t count,
                               fx_error *err)
{
    size_t total = round ? round->metric_count : 0;
    for (size_t i = 0; i < count; i++) {
        FX_TRY(fx_metric_check(&metrics[i], err));
        total += !round || !fx_round_metric(round, metrics[i].name);
    }
    if (FX_MAX(total, count) >= FX_MAX_METRICS)
        return fx_fail(err, FX_ERR_USAGE, "a round must have fewer than %d metrics",
                       FX_MAX_METRICS);
    return FX_OK;
}

/* How many of the metrics the round has already, with the same value or with another. */
static size_t count_known(const fx_round *round, const fx_figure *metrics, size_t count,
                          bool same_value)
{
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        const fx_figure *known = fx_round_metric(round, metrics[i].name);
        found += known && (known->value == metrics[i].value) == same_value;
    }
    return found;
}

fx_status fx_history_amend(fx_history *h, uint64_t number, const fx_figure *metrics, size_t count,
                           fx_error *err)
{
    const fx_round *round = fx_history_numbered(h, number);
    FX_TRY(check_metrics(round, metrics, count, err));
    if (count_known(round, metrics, count, true) == count)
        return FX_OK;
    fx_buf fields = {0};
    fx_buf_printf(&fields, " amends=%" PRIu64, number);
    fx_log_put_metrics(&fields, metrics, count);
    fx_status st = fx_log_append(h, h->last_number + 1, &fields, err);
    fx_buf_release(&fields);
    return st;
}

static fx_status add_new(adder *a, fx_error *err)
{
    FX_TRY(fx_history_sweep(a->history, err));
    FX_TRY(choose_name(a, err));
    FX_TRY(fx_history_keep_salt(a->history, a->request->audience, a->options, err));
    FX_TRY(fx_view_new(&a->view, a->request->model, err));
    a->view->round = a->request->round;
    uint64_t log_size = a->history->log_size;
    fx_status st = store(a, err);
    if (st == FX_OK)
        st = record(a, err);
    if (st != FX_OK && a->history->log_size == log_size)
        unlink(a->path);
    return st;
}

/* The last round's model again is a repeat, unless a metric has another value now. */
static fx_status settle_round(const adder *a, fx_new_round *request, const fx_round **same,
                              fx_error *err)
{
    const fx_round *last = fx_history_last(a->history);
    request->round = last ? last->round : 0;
    if (last && !count_known(last, request->metrics, request->metric_count, false))
        FX_TRY(find_same(a, same, err));
    if (last && !*same)
        request->round = FX_MIN(last->round, INT32_MAX - 1) + 1;
    return FX_OK;
}

fx_status fx_history_add(fx_history *h, const fx_new_round *request, const fx_round **stored,
                         bool *was_known, const fx_read_options *options, fx_error *err)
{
    fx_new_round settled = *request;
    adder a = {h, &settled, options, .view = NULL};
    if (!request->audience && h->count && fx_round_is_encrypted(&h->rounds[h->count - 1]))
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 "end the pipeline in 'encrypted', or name another folder",
                                 "'%s' is encrypted, and the new round would be plain", h->folder);
    FX_TRY(check_metrics(NULL, request->metrics, request->metric_count, err));
    FX_TRY(fx_model_fingerprint(request->model, &a.fingerprint, options->ctx, err));
    *stored = NULL;
    if (request->round < 0)
        FX_TRY(settle_round(&a, &settled, stored, err));
    if (!*stored)
        FX_TRY(find_same(&a, stored, err));
    *was_known = *stored;
    if (*was_known)
        return fx_history_amend(h, (*stored)->number, request->metrics, request->metric_count, err);
    fx_status st = add_new(&a, err);
    fx_model_free(a.view);
    *stored = fx_history_numbered(h, a.entry.number);
    return st;
}
