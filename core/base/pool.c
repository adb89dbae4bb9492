/* Runs jobs over a ring of slots. No thread is set aside for output: whichever one completes the
 * oldest job finishes it, and any others that are ready, while the rest keep working. */
#include "core/base/pool.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#include "core/base/limits.h"

enum {
    SLOTS_PER_THREAD = 2,
    SMALL_SLOTS_PER_THREAD = 32, /* Enough that no thread sleeps while another writes. */
    STACK_SIZE = 1 << 20,
};

typedef struct {
    bool ready;
    fx_status status;
    fx_error error;
} outcome;

typedef struct {
    const fx_jobs *jobs;
    size_t slot_count;
    uint8_t *slots;
    outcome *outcomes;

    pthread_mutex_t start_lock; /* Taken first. Guards the next two. */
    uint64_t started;
    bool start_failed;

    pthread_mutex_t lock; /* Guards the rest, and `ready`. */
    pthread_cond_t slot_freed;
    uint64_t finished, awaited;
    bool finishing;
    const outcome *failure;
} pool;

static void run_phase(pool *p, fx_job_fn *phase, uint64_t job, fx_scratch *scratch)
{
    size_t slot = job % p->slot_count;
    outcome *result = &p->outcomes[slot];
    fx_scratch_rewind_all(scratch);
    if (phase && result->status == FX_OK)
        result->status = phase(p->jobs->user, job, p->slots + slot * p->jobs->slot_size, scratch,
                               &result->error);
}

/* A small job takes less time than a wake-up, so a full ring of them first drains by half. */
static bool wait_for_slot(pool *p)
{
    pthread_mutex_lock(&p->lock);
    if (p->started - p->finished == p->slot_count)
        p->awaited = p->finished + (p->jobs->small ? (p->slot_count + 1) / 2 : 1);
    while (!p->failure && p->finished < p->awaited)
        pthread_cond_wait(&p->slot_freed, &p->lock);
    bool go_on = !p->failure;
    pthread_mutex_unlock(&p->lock);
    return go_on;
}

static bool start_next(pool *p, fx_scratch *scratch, uint64_t *job)
{
    pthread_mutex_lock(&p->start_lock);
    bool have_job = p->started < p->jobs->count && !p->start_failed && wait_for_slot(p);
    if (have_job) {
        *job = p->started++;
        run_phase(p, p->jobs->start, *job, scratch);
        p->start_failed = p->outcomes[*job % p->slot_count].status != FX_OK;
    }
    pthread_mutex_unlock(&p->start_lock);
    return have_job;
}

static void hand_in(pool *p, uint64_t job, fx_scratch *scratch)
{
    pthread_mutex_lock(&p->lock);
    p->outcomes[job % p->slot_count].ready = true;
    while (!p->finishing && !p->failure && p->outcomes[p->finished % p->slot_count].ready) {
        uint64_t oldest = p->finished;
        outcome *result = &p->outcomes[oldest % p->slot_count];
        p->finishing = true;
        pthread_mutex_unlock(&p->lock);
        run_phase(p, p->jobs->finish, oldest, scratch);
        pthread_mutex_lock(&p->lock);
        p->finishing = result->ready = false;
        p->finished++;
        if (result->status != FX_OK)
            p->failure = result;
        if (p->failure || p->finished == p->awaited)
            pthread_cond_signal(&p->slot_freed);
    }
    pthread_mutex_unlock(&p->lock);
}

static void *worker(void *argument)
{
    pool *p = argument;
    fx_scratch scratch = {0};
    for (uint64_t job; start_next(p, &scratch, &job);) {
        run_phase(p, p->jobs->work, job, &scratch);
        hand_in(p, job, &scratch);
    }
    fx_scratch_release(&scratch);
    return NULL;
}

/* Returns how many started; fewer is only slower. Signals stay with the calling thread. */
static unsigned spawn(pool *p, pthread_t *threads, unsigned wanted)
{
    pthread_attr_t attributes;
    if (wanted == 0 || pthread_attr_init(&attributes) != 0)
        return 0;
    pthread_attr_setstacksize(&attributes, STACK_SIZE);

    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGPIPE); /* It goes to the thread that wrote. */
    pthread_sigmask(SIG_BLOCK, &all, &before);
    unsigned count = 0;
    while (count < wanted && pthread_create(&threads[count], &attributes, worker, p) == 0)
        count++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return count;
}

static fx_status run(pool *p, unsigned threads, fx_error *err)
{
    pthread_t others[FX_MAX_THREADS];
    unsigned spawned = spawn(p, others, threads - 1);
    worker(p);
    for (unsigned i = 0; i < spawned; i++)
        pthread_join(others[i], NULL);

    for (size_t i = 0; p->jobs->release_slot && i < p->slot_count; i++)
        p->jobs->release_slot(p->slots + i * p->jobs->slot_size);
    if (!p->failure)
        return FX_OK;
    *err = p->failure->error;
    return p->failure->status;
}

fx_status fx_pool_run(const fx_jobs *jobs, unsigned threads, fx_error *err)
{
    threads = (unsigned)FX_MIN(FX_MIN(threads, (unsigned)FX_MAX_THREADS), jobs->count);
    threads = FX_MAX(threads, 1U);
    size_t slots_per_thread = jobs->small ? SMALL_SLOTS_PER_THREAD : SLOTS_PER_THREAD;
    pool p = {
        .jobs = jobs,
        .slot_count = threads == 1 ? 1 : threads * slots_per_thread,
        .start_lock = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .slot_freed = PTHREAD_COND_INITIALIZER,
    };
    p.slots = calloc(p.slot_count, FX_MAX(jobs->slot_size, (size_t)1));
    p.outcomes = calloc(p.slot_count, sizeof *p.outcomes);
    fx_status st = p.slots && p.outcomes ? run(&p, threads, err) : fx_out_of_memory(err);
    free(p.slots);
    free(p.outcomes);
    return st;
}
