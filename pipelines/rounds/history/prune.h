/* Removes the rounds of a history that are neither recent, nor best, nor needed. */
#ifndef FX_PIPELINES_ROUNDS_HISTORY_PRUNE_H
#define FX_PIPELINES_ROUNDS_HISTORY_PRUNE_H

#include "pipelines/rounds/history/best.h"

/* Why a round stays. With no reason, it goes. */
typedef struct {
    bool is_recent, is_labelled_best;
    fx_ranking best_by; /* One of those under which it is the best. */
    const fx_round *needed_by;
} fx_reasons;

static inline bool fx_reasons_keep(const fx_reasons *reasons)
{
    return reasons->is_recent || reasons->is_labelled_best || reasons->best_by.metric ||
           reasons->needed_by;
}

/* Fills in `reasons`, which starts as zeros and has an item for each round. Under a ranking whose
 * direction is unknown, both the highest and the lowest stay. */
fx_status fx_prune_decide(const fx_history *history, size_t recent, fx_rankings rankings,
                          fx_reasons *reasons, fx_error *err);
/* Needs the lock. It also removes the files that an interrupted prune left. */
fx_status fx_history_prune(fx_history *history, const fx_reasons *reasons, fx_error *err);

#endif
