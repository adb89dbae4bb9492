/* `fx history watch`. Events and timestamps only say when to look: what keeps half a file out is
 * that a copy is taken while the file stands still, and must have every tensor. */
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/history/add.h"
#include "cli/input/checkpoint.h"
#include "cli/input/history.h"
#include "cli/input/input.h"
#include "cli/session/command.h"
#include "core/base/path.h"
#include "pipelines/pbuf/envelope.h"

static const cli_option opt_once = {"once", .help = "record the file as it is now, and stop"};

enum {
    POLL_MS = 200, /* Far shorter than a round, and a stat costs next to nothing. */
    /* The coarsest timestamps are this far apart, so a rewrite within it may leave no trace. */
    SECOND_LOOK_SECONDS = 2,
    LONGEST_RETRY_SECONDS = 60, /* Each try reads the whole file. */
};

typedef struct {
    const cli_session *session;
    const char *path, *folder;
    int events; /* From inotify, or -1, which poll ignores. */

    struct stat seen; /* All zero while there is no file. */
    double due;       /* When to look next if nothing changes. */
    unsigned looks;   /* Since the last change. */
    bool has_warned, is_last_look;

    bool has_recorded;
    uint64_t recorded; /* The checksum of the bytes last recorded. */
    int32_t round;     /* The newest that was recorded with them. */
    uint64_t missed;   /* How many rounds went by unrecorded. */
} watcher;

static const int stop_signals[] = {SIGINT, SIGTERM};
static struct sigaction usual_actions[FX_COUNT(stop_signals)];
static volatile sig_atomic_t stopping;

/* The round in hand is finished first, unless a second signal comes. */
static void ask_to_stop(int number)
{
    (void)number;
    stopping = 1;
    for (size_t i = 0; i < FX_COUNT(stop_signals); i++)
        sigaction(stop_signals[i], &usual_actions[i], NULL);
}

static void catch_stop_signals(void)
{
    struct sigaction action = {.sa_handler = ask_to_stop, .sa_flags = SA_RESTART};
    for (size_t i = 0; i < FX_COUNT(stop_signals); i++)
        sigaction(stop_signals[i], NULL, &usual_actions[i]);
    for (size_t i = 0; i < FX_COUNT(stop_signals); i++)
        if (usual_actions[i].sa_handler != SIG_IGN)
            sigaction(stop_signals[i], &action, NULL);
}

static fx_status read_unchanged(const char *path, fx_buf *bytes, fx_error *err)
{
    fx_input input = {0};
    fx_status st = fx_input_open(&input, path, err);
    if (st != FX_OK)
        goto done;
    st = fx_input_append(&input, 0, input.size, bytes, err);
    if (st == FX_OK)
        st = fx_input_check_unchanged(&input, err);
    st = fx_wrap(err, st, "cannot read '%s'", path);
done:
    fx_input_release(&input);
    return st;
}

static fx_status add_round(cli_session *session, watcher *w, const fx_model *model, fx_error *err)
{
    int32_t round = model->has_round ? model->round : -1;
    FX_TRY(cli_add_round(session, (fx_new_round){.model = model, .round = round}, err));
    if (w->has_recorded && !cli_has(&session->args, &opt_once) && round > (int64_t)w->round + 1) {
        w->missed += (uint64_t)((int64_t)round - w->round - 1);
        cli_log(CLI_ERROR,
                "the history has a gap between rounds %d and %d: '%s' was replaced "
                "before it could be stored",
                w->round, round, w->path);
    }
    w->round = model->round;
    return FX_OK;
}

static fx_status add_copy(cli_session *session, watcher *w, fx_span bytes, fx_error *err)
{
    const char *path = w->path;
    fx_read_options options;
    fx_model *model;
    bool was_compared;
    FX_TRY(cli_history_reading(session, &options, err));
    FX_TRY(cli_adopt(session, fx_model_new(&model, path, err), &model, err));
    model->input = fx_input_over(bytes);
    FX_TRY(fx_model_read_index(model, &options, err));
    FX_TRY(cli_check_whole(session, model, &was_compared, err));
    if (!was_compared)
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 FX_HINT("if it is whole, run '%s history add last'", fx_program()),
                                 "there is no init file or earlier round to show that '%s' has "
                                 "every tensor",
                                 path);
    FX_TRY(cli_check_against_plan(session, model, err));
    FX_TRY(cli_unlock(session, model, err));
    return add_round(session, w, model, err);
}

/* The result of a round reaches the last file only when the next round ends. So where no more will
 * be seen, it is taken from tensor.db, which OpenFL writes first. */
static fx_status add_result(cli_session *session, watcher *w, fx_error *err)
{
    const fx_node *rounds = fx_plan_setting(&session->plan, "aggregator", "rounds_to_train");
    bool is_final = fx_node_is_number(rounds) && w->round + 1.0 >= rounds->number;
    const char *path;
    fx_tensor_db_summary database;
    fx_model *model = NULL;
    FX_TRY(cli_find_database(session, &path, err));
    if (!path || !(is_final || w->is_last_look))
        return FX_OK;
    FX_TRY(fx_tensor_db_summarize(path, &database, err));
    if (database.round > w->round)
        FX_TRY(cli_open_database(session, &model, err));
    return model ? add_round(session, w, model, err) : FX_OK;
}

/* Each round has a session of its own, so nothing piles up over a long run. */
static fx_status record(watcher *w, fx_error *err)
{
    cli_session session = {.argv = w->session->argv, .args = w->session->args};
    fx_buf bytes = {0};
    fx_status st = cli_session_start(&session, err);
    if (st == FX_OK)
        st = cli_build_plan_pipeline(&session, err);
    if (st == FX_OK)
        st = read_unchanged(w->path, &bytes, err);
    uint64_t checksum = fx_envelope_checksum(fx_buf_span(&bytes));
    if (st == FX_OK && !(w->has_recorded && checksum == w->recorded))
        st = add_copy(&session, w, fx_buf_span(&bytes), err);
    if (st == FX_OK) {
        w->has_recorded = true;
        w->recorded = checksum;
        st = add_result(&session, w, err);
    }
    cli_session_release(&session);
    fx_buf_release(&bytes);
    return st;
}

/* A writer may only have paused, so a first failure is told only if the file was closed. */
static void look(watcher *w, bool was_closed)
{
    fx_error problem = {0};
    w->looks++;
    if (record(w, &problem) == FX_OK) {
        w->due = w->looks == 1 ? fx_seconds() + SECOND_LOOK_SECONDS : (double)INFINITY;
        return;
    }
    w->due = fx_seconds() + fmin(exp2(w->looks - 1), LONGEST_RETRY_SECONDS);
    if (w->has_warned || (w->looks == 1 && !was_closed))
        return;
    w->has_warned = true;
    cli_log(CLI_WARNING, "not recorded yet: %s%s%s", problem.message, problem.hint[0] ? "; " : "",
            problem.hint);
}

/* Waits for one interval at the most. True if a writer has finished with the file. */
static bool wait_for_close(const watcher *w)
{
    /* Every time, because the folder may be made or replaced at any moment. */
    inotify_add_watch(w->events, w->folder, IN_CLOSE_WRITE | IN_MOVED_TO);
    if (poll(&(struct pollfd){.fd = w->events, .events = POLLIN}, 1, POLL_MS) <= 0)
        return false;
    char buffer[4096];
    struct inotify_event event;
    bool was_closed = false;
    ssize_t size = read(w->events, buffer, sizeof buffer);
    for (ssize_t at = 0; at < size; at += (ssize_t)(sizeof event + event.len)) {
        memcpy(&event, buffer + at, sizeof event);
        was_closed |= event.len && fx_streq(buffer + at + sizeof event, fx_path_base(w->path));
    }
    return was_closed;
}

static bool has_changed(watcher *w)
{
    struct stat before = w->seen, *now = &w->seen;
    if (stat(w->path, now) != 0)
        *now = (struct stat){0};
    return now->st_ino != before.st_ino || now->st_size != before.st_size ||
           now->st_ctim.tv_sec != before.st_ctim.tv_sec ||
           now->st_ctim.tv_nsec != before.st_ctim.tv_nsec;
}

static fx_status watch(watcher *w, fx_error *err)
{
    while (!stopping) {
        bool was_closed = wait_for_close(w), changed = has_changed(w);
        if (was_closed || changed) {
            w->due = 0;
            w->looks = 0;
            w->has_warned = false;
        }
        if (S_ISREG(w->seen.st_mode) && (was_closed || (!changed && fx_seconds() >= w->due)))
            look(w, was_closed);
    }
    /* A script stops the watch as soon as the aggregator has written its final round. */
    w->is_last_look = true;
    if (fx_path_is_file(w->path))
        FX_TRY(record(w, err));
    if (w->missed)
        return fx_fail_with_hint(err, FX_ERR_IO,
                                 "fx's own aggregator stores every round; see fx-federation(7)",
                                 "the history lacks %s round%s of this run",
                                 cli_count(w->missed).text, fx_plural(w->missed));
    return FX_OK;
}

static fx_status run(cli_session *session, fx_error *err)
{
    watcher w = {.session = session, .is_last_look = cli_has(&session->args, &opt_once)};
    FX_TRY(cli_refuse_passphrase(session, err));
    FX_TRY(cli_state_path(session, "last", &w.path, err));
    if (w.is_last_look)
        return record(&w, err);
    FX_TRY(cli_build_plan_pipeline(session, err));
    w.folder = fx_path_parent(&session->arena, w.path);
    if (!w.folder)
        return fx_out_of_memory(err);

    catch_stop_signals();
    w.events = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (!cli_is_quiet())
        printf("Watching %s; press Ctrl-C to stop\n", cli_safe(w.path));
    fflush(stdout);
    fx_status st = watch(&w, err);
    if (w.events >= 0)
        close(w.events);
    return st;
}

const cli_command cmd_history_watch = {
    .group = "history",
    .verb = "watch",
    .usage = "[--once]",
    .summary = "keep each round that OpenFL saves",
    .description = "Runs beside the aggregator, and adds the plan's last model to the history "
                   "each time that OpenFL has finished writing it.",
    .examples = "fx history watch\n"
                "fx history watch --once -p study\n",
    .options = (const cli_option *const[]){&opt_once, &opt_plan, NULL},
    .run = run,
};
