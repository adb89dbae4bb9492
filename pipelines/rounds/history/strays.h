/* The files in a history's folder that no line names. */
#ifndef FX_PIPELINES_ROUNDS_HISTORY_STRAYS_H
#define FX_PIPELINES_ROUNDS_HISTORY_STRAYS_H

#include "pipelines/rounds/history/history.h"

typedef struct {
    const char **names; /* Sorted. */
    size_t count;
} fx_strays;

/* Without a lock, it also finds the file that a writer is adding. */
fx_status fx_history_strays(const fx_history *history, fx_strays *strays, fx_arena *arena,
                            fx_error *err);
/* Removes the unfinished files of writers that were killed. Needs the writer's lock. */
fx_status fx_history_sweep(fx_history *history, fx_error *err);

#endif
