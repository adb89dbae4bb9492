/* Chooses the best round, by a metric and a direction. */
#include "pipelines/rounds/history/best.h"

#include <ctype.h>
#include <math.h>

/* The long names also count at either end of a word, as in "logloss" and "errorrate". */
static const char *const long_losses[] = {"loss", "error", "entropy", "perplexity", "hausdorff"};
static const char short_losses[] = "err mae mse rmse mape msle rmsle nll ce bce ppl wer cer fid "
                                   "hd95 brier ece";
static const char scores[] = "accuracy acc dice iou miou jaccard f1 auc auroc auprc precision "
                             "recall sensitivity specificity map r2 bleu rouge psnr ssim kappa mcc";

/* A word ends at anything but a letter or digit. It also ends before a capital that follows a small
 * letter, unless a part would be very short: "DiceLoss" is two words, and "mIoU" is one. */
static bool has_word(const char *name, const char *words)
{
    enum { SHORTEST_PART = 3 };
    fx_label word;
    size_t size = 0;
    for (const unsigned char *at = (const unsigned char *)name; *at; at++) {
        if (isalnum(*at) && size < sizeof word.text - 1)
            word.text[size++] = (char)tolower(*at);
        bool before_capital =
            size >= SHORTEST_PART && islower(*at) && isupper(at[1]) && isalnum(at[2]);
        if (size == 0 || (isalnum(at[1]) && !before_capital))
            continue;
        word.text[size] = '\0';
        if (fx_word_in(word.text, words))
            return true;
        size = 0;
    }
    return false;
}

/* At the start of a word, or at its end or before a plural: "glossary" has no loss in it. */
static bool has_part(const char *name, const char *part)
{
    for (const char *at = name; (at = strcasestr(at, part)); at++) {
        const char *rest = at + strlen(part);
        rest += fx_starts_with(rest, "es") ? 2 : *rest == 's';
        if (at == name || !isalpha((unsigned char)at[-1]) || !islower((unsigned char)*rest))
            return true;
    }
    return false;
}

fx_direction fx_guess_direction(const char *name)
{
    bool is_loss = has_word(name, short_losses);
    for (size_t i = 0; i < FX_COUNT(long_losses); i++)
        is_loss |= has_part(name, long_losses[i]);
    if (is_loss)
        return has_word(name, "neg negative") ? FX_HIGHER_IS_BETTER : FX_LOWER_IS_BETTER;
    return has_word(name, scores) ? FX_HIGHER_IS_BETTER : FX_DIRECTION_UNKNOWN;
}

static fx_status note_metric(fx_rankings *all, const char *name, fx_arena *arena, fx_error *err)
{
    for (size_t i = 0; i < all->count; i++)
        if (fx_streq(all->items[i].metric, name))
            return FX_OK;
    all->items = fx_arena_grow(arena, all->items, all->count, sizeof *all->items);
    if (!all->items)
        return fx_out_of_memory(err);
    all->items[all->count++] = (fx_ranking){name, fx_guess_direction(name)};
    return FX_OK;
}

fx_status fx_history_rankings(const fx_history *h, fx_rankings *rankings, fx_arena *arena,
                              fx_error *err)
{
    *rankings = (fx_rankings){0};
    for (size_t i = 0; i < h->count; i++)
        for (size_t m = 0; !h->rounds[i].is_pruned && m < h->rounds[i].metric_count; m++)
            FX_TRY(note_metric(rankings, h->rounds[i].metrics[m].name, arena, err));
    return FX_OK;
}

/* Figures of training, and of a site's own tuning, say little about the shared model. They may
 * bear any task's name, as in "finetune/accuracy". */
static bool is_held_out(const char *name)
{
    return !has_word(name, "train training local locally") &&
           (!strchr(name, '/') || has_word(name, "val valid validate validation eval test"));
}

static int merit(fx_ranking each, fx_direction wanted)
{
    if (each.direction == FX_DIRECTION_UNKNOWN || (wanted && each.direction != wanted))
        return 0;
    return 1 + (each.direction == FX_HIGHER_IS_BETTER) + 2 * is_held_out(each.metric);
}

fx_ranking fx_rankings_choose(fx_rankings rankings, fx_ranking wanted)
{
    fx_ranking chosen = {0};
    for (size_t i = 0; i < rankings.count; i++) {
        fx_ranking each = rankings.items[i];
        if (wanted.metric ? fx_streq(each.metric, wanted.metric)
                          : (wanted.direction && rankings.count == 1) ||
                                merit(each, wanted.direction) > merit(chosen, wanted.direction))
            chosen =
                (fx_ranking){each.metric, wanted.direction ? wanted.direction : each.direction};
    }
    return chosen;
}

bool fx_is_new_best(fx_direction direction, double score, const double *best)
{
    if (direction == FX_DIRECTION_UNKNOWN || !isfinite(score))
        return false;
    return !best || (direction == FX_LOWER_IS_BETTER ? score < *best : score > *best);
}

const fx_round *fx_history_best(const fx_history *h, fx_ranking ranking)
{
    const fx_round *best = NULL;
    const double *record = NULL;
    for (size_t i = 0; ranking.metric && i < h->count; i++) {
        const fx_round *each = &h->rounds[i];
        const fx_figure *metric = each->is_pruned ? NULL : fx_round_metric(each, ranking.metric);
        if (metric && fx_is_new_best(ranking.direction, metric->value, record)) {
            best = each;
            record = &metric->value;
        }
    }
    return best;
}
