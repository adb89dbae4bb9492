/* Prunes a history: the line first, and then the files, so the log never offers what is gone. */
#include "pipelines/rounds/history/prune.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "pipelines/rounds/history/log.h"

static void keep_best(const fx_history *h, fx_ranking ranking, fx_reasons *reasons)
{
    const fx_round *best = fx_history_best(h, ranking);
    if (best && !reasons[best - h->rounds].best_by.metric)
        reasons[best - h->rounds].best_by = ranking;
}

fx_status fx_prune_decide(const fx_history *h, size_t recent, fx_rankings rankings,
                          fx_reasons *reasons, fx_error *err)
{
    if (h->flaw_count)
        return fx_fail_with_hint(err, FX_ERR_DATA, "restore the log from a copy before pruning",
                                 "'%s' is damaged at line %zu, so the best round is not certain",
                                 h->log_path, h->flaws[0].line);
    for (size_t i = 0; i < rankings.count; i++) {
        fx_ranking each = rankings.items[i];
        if (each.direction != FX_LOWER_IS_BETTER)
            keep_best(h, (fx_ranking){each.metric, FX_HIGHER_IS_BETTER}, reasons);
        if (each.direction != FX_HIGHER_IS_BETTER)
            keep_best(h, (fx_ranking){each.metric, FX_LOWER_IS_BETTER}, reasons);
    }
    /* A base comes before what needs it, so one pass backwards follows every chain. */
    for (size_t i = h->count; i--;) {
        const fx_round *round = &h->rounds[i], *base = fx_history_numbered(h, round->base);
        if (round->is_pruned)
            continue;
        reasons[i].is_recent = recent > 0;
        if (recent > 0 && !round->label)
            recent--;
        reasons[i].is_labelled_best = round->label && fx_streq(round->label, "best");
        if (base && fx_reasons_keep(&reasons[i]))
            reasons[base - h->rounds].needed_by = round;
    }
    return FX_OK;
}

static fx_status remove_file(const fx_history *h, const fx_round *round, fx_error *err)
{
    /* A log that was edited could name itself, or the file of a round that stays. */
    if (!fx_starts_with(round->file, fx_label_printf("%06" PRIu64 "-", round->number).text))
        return FX_OK;
    if (unlinkat(h->lock, round->file, 0) == 0 || errno == ENOENT)
        return FX_OK;
    return fx_fail_errno(err, FX_ERR_IO, "cannot remove '%s/%s'", h->folder, round->file);
}

fx_status fx_history_prune(fx_history *h, const fx_reasons *reasons, fx_error *err)
{
    fx_buf fields = {0};
    for (size_t i = 0; i < h->count; i++)
        if (!h->rounds[i].is_pruned && !fx_reasons_keep(&reasons[i]))
            fx_buf_printf(&fields, "%s%" PRIu64,
                          fields.size ? "," : " prunes=", h->rounds[i].number);
    fx_status st = fx_buf_check(&fields, err);
    if (st == FX_OK && fields.size)
        st = fx_log_append(h, h->last_number + 1, &fields, err);
    fx_buf_release(&fields);
    for (size_t i = 0; st == FX_OK && i < h->count; i++)
        if (h->rounds[i].is_pruned)
            st = remove_file(h, &h->rounds[i], err);
    return st;
}
