/* Which round of a history is the best. */
#ifndef FX_PIPELINES_ROUNDS_HISTORY_BEST_H
#define FX_PIPELINES_ROUNDS_HISTORY_BEST_H

#include "pipelines/rounds/history/history.h"

typedef enum { FX_DIRECTION_UNKNOWN, FX_HIGHER_IS_BETTER, FX_LOWER_IS_BETTER } fx_direction;

/* From a metric's name: "val_accuracy" and "neg_log_loss" should rise, and "DiceLoss" fall. The
 * plug-in's _run.py must guess alike. */
fx_direction fx_guess_direction(const char *name);

typedef struct {
    const char *metric;
    fx_direction direction;
} fx_ranking;

typedef struct {
    fx_ranking *items;
    size_t count;
} fx_rankings;

/* Every metric of the rounds that are left, as they first appear, each with a direction that
 * is guessed from its name. */
fx_status fx_history_rankings(const fx_history *history, fx_rankings *rankings, fx_arena *arena,
                              fx_error *err);
/* The one to go by if nobody says: a score before a loss, and either before a figure of training.
 * Its metric is NULL if no direction is known. */
fx_ranking fx_rankings_choose(fx_rankings rankings);

/* The earliest of equals, among the rounds that are left. NULL if none has the metric, or if the
 * direction is unknown. */
const fx_round *fx_history_best(const fx_history *history, fx_ranking ranking);

#endif
