/* The pool's promises: order, and the same error at any number of threads. */
#include <sched.h>

#include "core/base/pool.h"
#include "tests/unit/support.h"

enum { JOBS = 3000 };

typedef struct {
    uint64_t started, finished, first_bad;
    bool in_order;
} ledger;

static fx_status start(void *user, uint64_t job, void *slot, fx_scratch *scratch, fx_error *err)
{
    (void)job, (void)scratch, (void)err;
    *(uint64_t *)slot = ((ledger *)user)->started++;
    return FX_OK;
}

static fx_status work(void *user, uint64_t job, void *slot, fx_scratch *scratch, fx_error *err)
{
    (void)scratch;
    for (uint64_t seed = job, pauses = next_random(&seed) % 4; pauses; pauses--)
        sched_yield();
    *(uint64_t *)slot *= 3;
    return job < ((ledger *)user)->first_bad ? FX_OK : fx_reject(err, "job %d", (int)job);
}

static fx_status finish(void *user, uint64_t job, void *slot, fx_scratch *scratch, fx_error *err)
{
    (void)scratch, (void)err;
    ledger *seen = user;
    seen->in_order &= job == seen->finished++ && *(uint64_t *)slot == 3 * job;
    return FX_OK;
}

static fx_status run(ledger *seen, unsigned threads, bool small)
{
    fx_jobs jobs = {JOBS, sizeof(uint64_t), small, start, work, finish, NULL, seen};
    return fx_pool_run(&jobs, threads, &test_error);
}

static void jobs_start_and_finish_in_order(void **state)
{
    (void)state;
    for (unsigned threads = 0; threads <= 9; threads++) {
        ledger seen = {.first_bad = JOBS, .in_order = true};
        assert_ok(run(&seen, threads, threads % 2 == 0));
        assert_true(seen.in_order);
        assert_int_equal(seen.finished, JOBS);
    }
}

static void the_earliest_failure_is_the_one_reported(void **state)
{
    (void)state;
    for (unsigned threads = 1; threads <= 9; threads++) {
        ledger seen = {.first_bad = 777, .in_order = true};
        assert_int_equal(run(&seen, threads, false), FX_ERR_DATA);
        assert_string_equal(test_error.message, "job 777");
        assert_int_equal(seen.finished, 777);
        assert_in_range(seen.started, 778, 777 + 2 * threads);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(jobs_start_and_finish_in_order),
        cmocka_unit_test(the_earliest_failure_is_the_one_reported),
    };
    return cmocka_run_group_tests_name("pool", tests, NULL, NULL);
}
