/* Draws the progress bar. */
#include "cli/term/progress.h"

#include <pthread.h>

#include "cli/term/term.h"
#include "core/base/context.h"

static const double first_delay = 0.3, interval = 0.1;

/* A warning from one thread may clear the bar while another draws it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static double started, next_draw;
static int drawn;

static void draw(uint64_t done, uint64_t total, double elapsed)
{
    double share = (double)done / (double)total;
    int columns = (int)FX_MIN(cli_columns(stderr), 80) - 1;
    fx_label figures = fx_label_printf(" %3.0f%%  %s/s  %.0f s left", 100 * share,
                                       cli_size((uint64_t)((double)done / elapsed)).text,
                                       elapsed / share - elapsed);
    int width = FX_MAX(columns - 36, 8);
    fputs("\r[", stderr);
    for (int i = 0; i < width; i++)
        fputs(i >= share * width ? " " : cli_unicode() ? "\u2588" : "#", stderr);
    fprintf(stderr, "]%-*.*s", columns - width - 2, columns - width - 2, figures.text);
    fflush(stderr);
    drawn = columns;
}

void cli_progress(void *user, uint64_t done, uint64_t total)
{
    (void)user;
    double now = fx_seconds();
    pthread_mutex_lock(&lock);
    if (started == 0) {
        started = now;
        next_draw = now + first_delay;
    }
    if (now >= next_draw && done > 0 && done < total) {
        draw(done, total, now - started);
        next_draw = now + interval;
    }
    if (done == total)
        started = 0;
    pthread_mutex_unlock(&lock);
    if (done == total)
        cli_progress_clear();
}

void cli_progress_clear(void)
{
    pthread_mutex_lock(&lock);
    if (drawn) {
        fprintf(stderr, "\r%*s\r", drawn, "");
        fflush(stderr);
    }
    drawn = 0;
    pthread_mutex_unlock(&lock);
}
