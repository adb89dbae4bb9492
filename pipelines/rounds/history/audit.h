/* Checks every round of a history, and says what became of each. */
#ifndef FX_PIPELINES_ROUNDS_HISTORY_AUDIT_H
#define FX_PIPELINES_ROUNDS_HISTORY_AUDIT_H

#include "pipelines/rounds/history/history.h"

typedef enum {
    FX_ROUND_WHOLE,
    FX_ROUND_PRUNED,
    FX_ROUND_LOCKED, /* Its files have their hashes, but no key here opens them. */
    FX_ROUND_LOST,
} fx_round_state;

typedef struct {
    fx_round_state state;
    const char *reason; /* For one that is locked or lost. */
    const char *file;   /* The file that loses it, if the fault is a file's. */
} fx_verdict;

/* Starts as {0}. Release it even after a failure. */
typedef struct {
    fx_verdict *verdicts; /* One for each of the history's rounds. */
    size_t in_state[FX_ROUND_LOST + 1];
    fx_arena arena;
} fx_audit;

/* Damage is a finding, and not a failure. Each file is hashed once, and each round decoded once.
 * It needs no lock: a round that is pruned meanwhile counts as pruned. */
fx_status fx_history_audit(const fx_history *history, fx_audit *audit,
                           const fx_read_options *options, fx_error *err);
void fx_audit_release(fx_audit *audit);

#endif
