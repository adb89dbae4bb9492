/* Terminal output. */
#include "cli/term/term.h"

#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "core/base/context.h"

static cli_level least_level = CLI_INFO;
static bool is_quiet, unicode, coloured[STDERR_FILENO + 1];
static atomic_bool has_logged;

/* A warning from one thread may clear the status line while another draws it. */
static pthread_mutex_t status_lock = PTHREAD_MUTEX_INITIALIZER;
static int status_columns;

void cli_term_init(void)
{
    const char *locale = fx_environment("LC_ALL"), *term = fx_environment("TERM");
    locale = locale ? locale : fx_environment("LC_CTYPE");
    locale = locale ? locale : fx_environment("LANG");
    /* With no locale at all, as in many containers, a file or a log still takes UTF-8. */
    unicode =
        locale ? strcasestr(locale, "utf-8") || strcasestr(locale, "utf8") : !isatty(STDOUT_FILENO);
    /* For wcwidth, and so that a glob means the same for every user. */
    setlocale(LC_CTYPE, "C.UTF-8");
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        coloured[fd] =
            isatty(fd) && !fx_environment("NO_COLOR") && !(term && fx_streq(term, "dumb"));
}

void cli_set_level(cli_level level, bool quiet)
{
    least_level = level;
    is_quiet = quiet;
}

bool cli_is_quiet(void)
{
    return is_quiet;
}

bool cli_unicode(void)
{
    return unicode;
}

size_t cli_columns(FILE *stream)
{
    struct winsize window;
    double columns;
    if (fx_environment("COLUMNS") && fx_parse_number(fx_environment("COLUMNS"), &columns) &&
        columns >= 20 && columns <= 1e4)
        return (size_t)columns;
    if (ioctl(fileno(stream), TIOCGWINSZ, &window) != 0)
        return 0;
    return window.ws_col ? FX_MAX(window.ws_col, 20) : 80;
}

const char *cli_safe(const char *text)
{
    static fx_printable results[8];
    static atomic_size_t turn; /* A warning may come from any thread. */
    return fx_make_printable(&results[turn++ % FX_COUNT(results)], text, unicode);
}

void cli_styled(FILE *stream, cli_style style, const char *fmt, ...)
{
    static const char *const codes[] = {
        [CLI_BOLD] = "1",      [CLI_DIM] = "2",    [CLI_RED] = "1;31",
        [CLI_YELLOW] = "1;33", [CLI_GREEN] = "32", [CLI_CYAN] = "36"};
    bool colour = style != CLI_PLAIN && coloured[fileno(stream)];
    if (colour)
        fprintf(stream, "\033[%sm", codes[style]);
    va_list args;
    va_start(args, fmt);
    vfprintf(stream, fmt, args);
    va_end(args);
    if (colour)
        fputs("\033[0m", stream);
}

fx_status cli_table_print(fx_table *table, fx_error *err)
{
    fx_buf lines = {0};
    fx_status st = fx_table_render(table, cli_columns(stdout), unicode, &lines, err);
    if (st == FX_OK) {
        const char *text = fx_buf_text(&lines), *rows = strchrnul(text, '\n');
        cli_styled(stdout, CLI_BOLD, "%.*s", (int)(rows - text), text);
        puts(rows);
    }
    fx_buf_release(&lines);
    return st;
}

void cli_wrapped(FILE *stream, const char *text, size_t at, size_t indent, size_t columns)
{
    for (bool first = true; *text; first = false) {
        size_t length = strcspn(text, " ");
        if (!first && columns && at + 1 + length > columns) {
            fprintf(stream, "\n%*s", (int)indent, "");
            at = indent;
        } else if (!first) {
            at += (size_t)fprintf(stream, " ");
        }
        at += fwrite(text, 1, length, stream);
        text += length + (text[length] == ' ');
    }
    fputc('\n', stream);
}

void cli_paragraph(const char *fmt, ...)
{
    char text[2048];
    va_list args;
    va_start(args, fmt);
    vsnprintf(text, sizeof text, fmt, args);
    va_end(args);
    cli_wrapped(stdout, cli_safe(text), 0, strspn(text, " "), cli_columns(stdout));
}

void cli_status_clear(void)
{
    pthread_mutex_lock(&status_lock);
    if (status_columns) {
        fprintf(stderr, "\r%*s\r", status_columns, "");
        fflush(stderr);
    }
    status_columns = 0;
    pthread_mutex_unlock(&status_lock);
}

void cli_log(cli_level level, const char *fmt, ...)
{
    static const char *const names[] = {"debug", "note", "warning", "error"};
    static const cli_style styles[] = {CLI_DIM, CLI_CYAN, CLI_YELLOW, CLI_RED};
    if (level < least_level)
        return;
    fx_error line;
    va_list args;
    va_start(args, fmt);
    vsnprintf(line.message, sizeof line.message, fmt, args);
    va_end(args);

    has_logged = true;
    cli_status_clear();
    fflush(stdout); /* Keeps the order when both go to one log. */
    fputs("fx: ", stderr);
    cli_styled(stderr, styles[level], "%s:", names[level]);
    fprintf(stderr, " %s\n", cli_safe(line.message));
}

bool cli_has_logged(void)
{
    return has_logged;
}

void cli_report(const fx_error *err)
{
    cli_log(CLI_ERROR, "%s", err->message);
    if (err->hint[0]) {
        cli_styled(stderr, CLI_CYAN, "  help:");
        fprintf(stderr, " %s\n", cli_safe(err->hint));
    }
}

bool cli_can_ask(void)
{
    return isatty(STDIN_FILENO) && isatty(STDERR_FILENO);
}

bool cli_agrees_to_replace(const char *path)
{
    char answer[16];
    fprintf(stderr, "fx: replace '%s'? [y/N] ", cli_safe(path));
    fflush(stderr);
    return fgets(answer, sizeof answer, stdin) && fx_word_in(answer, "y\n Y\n yes\n Yes\n YES\n");
}

fx_label cli_size(uint64_t bytes)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    if (bytes < 1024)
        return fx_label_printf("%" PRIu64 " B", bytes);
    double size = (double)bytes / 1024;
    size_t unit = 0;
    for (; size >= 1023.5; unit++)
        size /= 1024;
    return fx_label_printf("%.*f %s", size < 9.995 ? 2 : size < 99.95, size, units[unit]);
}

fx_label cli_count(uint64_t count)
{
    if (count < 1000)
        return fx_label_printf("%" PRIu64, count);
    return fx_label_printf("%s,%03u", cli_count(count / 1000).text, (unsigned)(count % 1000));
}

enum { MOST_COLUMNS = 80, ROOM_FOR_FIGURES = 36, SHORTEST_BAR = 8 };

/* In seconds. Short work shows no bar at all. */
static const double first_delay = 0.3, interval = 0.1;

static double started, next_draw;

static void draw_progress(uint64_t done, uint64_t total, double elapsed)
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
    pthread_mutex_lock(&status_lock);
    fprintf(stderr, "\r%s", line);
    fflush(stderr);
    status_columns = (int)fx_text_width(line);
    pthread_mutex_unlock(&status_lock);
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
        draw_progress(done, total, now - started);
        next_draw = now + interval;
    }
    if (done == total) {
        started = 0;
        cli_status_clear();
    }
}
