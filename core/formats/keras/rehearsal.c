/* Runs a function in a child process, under a deadline. */
#include "core/formats/keras/rehearsal.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    fx_status status;
    fx_error error;
} report;

_Static_assert(sizeof(report) <= PIPE_BUF, "a report must arrive whole or not at all");

static _Noreturn void run_in_child(const fx_rehearsal *rehearsal, int to_parent)
{
    static const int crashes[] = {SIGABRT, SIGSEGV, SIGBUS, SIGFPE, SIGXCPU};
    for (size_t i = 0; i < FX_COUNT(crashes); i++)
        signal(crashes[i], SIG_DFL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_CPU, &(struct rlimit){rehearsal->cpu_seconds, rehearsal->cpu_seconds});
    close(STDERR_FILENO);

    report result = {0};
    result.status = rehearsal->run(rehearsal->user, &result.error);
    _exit(write(to_parent, &result, sizeof result) < 0);
}

/* Counts short waits instead of reading a clock, so that time spent suspended is not charged. */
static bool ends_in_time(int from_child, unsigned seconds)
{
    enum { TICKS_PER_SECOND = 10 };
    struct pollfd watched = {.fd = from_child, .events = POLLIN};
    for (uint64_t ticks = 0; ticks < (uint64_t)seconds * TICKS_PER_SECOND;) {
        int ready = poll(&watched, 1, 1000 / TICKS_PER_SECOND);
        if (ready > 0)
            return true;
        ticks += ready == 0 || errno != EINTR;
    }
    return false;
}

static fx_status await(pid_t child, int from_child, unsigned seconds, fx_error *err)
{
    bool in_time = ends_in_time(from_child, seconds);
    if (!in_time)
        kill(child, SIGKILL);
    while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
    if (!in_time)
        return fx_fail_with_hint(err, FX_ERR_IO, "copy the file to a local disk, and try again",
                                 "HDF5 did not finish reading it in %u seconds", seconds);
    report result;
    if (read(from_child, &result, sizeof result) != sizeof result)
        return fx_reject(err, "HDF5 cannot read it: its structure is damaged");
    *err = result.error;
    return result.status;
}

fx_status fx_rehearse(const fx_rehearsal *rehearsal, fx_error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
        return fx_fail_errno(err, FX_ERR_IO, "cannot make a pipe");
    pid_t child = fork();
    if (child == 0)
        run_in_child(rehearsal, ends[1]);
    fx_status st = child < 0 ? fx_fail_errno(err, FX_ERR_IO, "cannot start a process") : FX_OK;
    close(ends[1]); /* So that the child's death ends the wait. */
    if (st == FX_OK)
        st = await(child, ends[0], rehearsal->wait_seconds, err);
    close(ends[0]);
    return st;
}
