/* The worker pool. Jobs start in order, run in parallel and finish in order, so neither the output
 * nor the error that is reported depends on the number of threads. */
#ifndef FX_CORE_BASE_POOL_H
#define FX_CORE_BASE_POOL_H

#include "core/base/scratch.h"

/* `job` counts from zero. `slot` is the job's own `slot_size` bytes, zeroed before their first use
 * and handed to a later job as they were left. */
typedef fx_status fx_job_fn(void *user, uint64_t job, void *slot, fx_scratch *scratch,
                            fx_error *err);

typedef struct {
    uint64_t count;
    size_t slot_size;
    bool small;        /* Jobs are brief and hold little memory, so many may wait their turn. */
    fx_job_fn *start;  /* One at a time, in order. */
    fx_job_fn *work;   /* Many at a time. */
    fx_job_fn *finish; /* One at a time, in order; may overlap `start`. */
    void (*release_slot)(void *slot);
    void *user;
} fx_jobs;

/* Any callback may be NULL. The calling thread is one of the `threads`. */
fx_status fx_pool_run(const fx_jobs *jobs, unsigned threads, fx_error *err);

#endif
