/* Draws the progress bar. */
#include "cli/term/progress.h"

#include "cli/term/term.h"
#include "core/base/context.h"

enum { MOST_COLUMNS = 80, ROOM_FOR_FIGURES = 36, SHORTEST_BAR = 8 };

/* In seconds. Short work shows no bar at all. */
static const double first_delay = 0.3, interval = 0.1;

static double started, next_draw;

static void draw(uint64_t done, uint64_t total, double elapsed)
{
    double share = (double)done / (double)total;
    int columns = (int)FX_MIN(cli_columns(stderr), MOST_COLUMNS) - 1;
    fx_label figures = fx_label_printf(" %3.0f%%  %s/s  %.0f s left", 100 * share,
                                       cli_size((uint64_t)((double)done / elapsed)).text,
                                       elapsed / share - elapsed);
    int width = FX_MAX(columns - ROOM_FOR_FIGURES, SHORTEST_BAR);
    char line[MOST_COLUMNS * sizeof "\u2588"], *to = stpcpy(line, "[");
    for (int i = 0; i < width; i++)
        to = stpcpy(to, i >= share * width ? " " : cli_unicode() ? "\u2588" : "#");
    int rest = columns - width - 2;
    snprintf(to, sizeof line - (size_t)(to - line), "]%-*.*s", rest, rest, figures.text);
    cli_status_show(line);
}

void cli_progress(void *user, uint64_t done, uint64_t total)
{
    (void)user;
    double now = fx_seconds();
    if (started == 0) {
        started = now;
        next_draw = now + first_delay;
    }
    if (now >= next_draw && done > 0 && done < total) {
        draw(done, total, now - started);
        next_draw = now + interval;
    }
    if (done == total) {
        started = 0;
        cli_status_clear();
    }
}
