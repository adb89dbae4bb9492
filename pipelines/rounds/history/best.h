/* Which round of a history is the best. */
#ifndef FX_PIPELINES_ROUNDS_HISTORY_BEST_H
#define FX_PIPELINES_ROUNDS_HISTORY_BEST_H

#include "pipelines/rounds/history/history.h"

/* From a metric's name: "val_accuracy" and "neg_log_loss" should rise, and "DiceLoss" fall. */
fx_direction fx_guess_direction(const char *name);

typedef struct {
    fx_ranking *items;
    size_t count;
} fx_rankings;

/* Every metric of the rounds that are left, as they first appear, each with a direction that
 * is guessed from its name. */
fx_status fx_history_rankings(const fx_history *history, fx_rankings *rankings, fx_arena *arena,
                              fx_error *err);
/* Fills in what `wanted` leaves zero. Of the metrics that go its way, a score comes before a loss,
 * and either before a figure of training; a lone metric goes any way that is wanted. The
 * metric is NULL if none fits, and the direction unknown if neither `wanted` nor the name says. */
fx_ranking fx_rankings_choose(fx_rankings rankings, fx_ranking wanted);
/* Whether a score takes the place of the best so far, which is NULL if there is none. */
bool fx_is_new_best(fx_direction direction, double score, const double *best);

/* The earliest of equals, among the rounds that are left. NULL if none has the metric, or if the
 * direction is unknown. */
const fx_round *fx_history_best(const fx_history *history, fx_ranking ranking);

#endif
