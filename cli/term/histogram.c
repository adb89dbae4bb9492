/* Bars of block characters, or of ASCII. A bin that is not empty always shows. */
#include "cli/term/histogram.h"

#include <math.h>

#include "cli/term/term.h"

enum { EIGHTHS = 8 }; /* The steps in which a block character widens. */

/* In ASCII, and in block characters. The first of each is blank. */
enum { HEIGHTS = 8 };
static const char *const rising[2][1 + HEIGHTS] = {
    {" ", "_", ".", ":", "-", "=", "+", "*", "#"},
    {" ", "\u2581", "\u2582", "\u2583", "\u2584", "\u2585", "\u2586", "\u2587", "\u2588"}};

static uint64_t tallest(const uint64_t *counts, size_t bins)
{
    uint64_t most = 1;
    for (size_t i = 0; i < bins; i++)
        most = FX_MAX(most, counts[i]);
    return most;
}

static size_t scaled(uint64_t count, uint64_t most, size_t steps)
{
    return (size_t)ceil((double)count / (double)most * (double)steps);
}

fx_label cli_small_histogram(const uint64_t counts[static CLI_SMALL_BINS])
{
    uint64_t most = tallest(counts, CLI_SMALL_BINS);
    size_t bins = CLI_SMALL_BINS;
    while (bins && !counts[bins - 1])
        bins--;
    fx_label line = {""};
    for (size_t i = 0; i < bins; i++)
        line = fx_label_printf("%s%s", line.text,
                               rising[cli_unicode()][scaled(counts[i], most, HEIGHTS)]);
    return line;
}

fx_label cli_curve(const double *values, size_t count)
{
    enum { CURVE_WIDTH = 24 };
    size_t width = FX_MIN(count, (size_t)CURVE_WIDTH);
    double means[CURVE_WIDTH] = {0}, low = INFINITY, high = -INFINITY;
    for (size_t x = 0; x < width; x++) {
        size_t start = x * count / width, end = (x + 1) * count / width;
        for (size_t i = start; i < end; i++)
            means[x] += values[i] / 4 / (double)(end - start); /* So that no range overflows. */
        low = fmin(low, means[x]);
        high = fmax(high, means[x]);
    }
    fx_label curve = {""};
    for (size_t x = 0; x < width; x++) {
        long level = high > low ? lround((means[x] - low) / (high - low) * (HEIGHTS - 1)) : 0;
        curve = fx_label_printf("%s%s", curve.text, rising[cli_unicode()][1 + level]);
    }
    return curve;
}

static const char *bar_piece(size_t eighths)
{
    static const char *const widening[EIGHTHS + 1] = {
        "", "\u258f", "\u258e", "\u258d", "\u258c", "\u258b", "\u258a", "\u2589", "\u2588"};
    return cli_unicode() ? widening[eighths] : "#";
}

static void print_bar(size_t eighths)
{
    for (size_t part; (part = FX_MIN(eighths, (size_t)EIGHTHS)); eighths -= part)
        fputs(bar_piece(part), stdout);
}

fx_label cli_bar(double share, size_t width)
{
    size_t steps = cli_unicode() ? EIGHTHS : 1;
    size_t left = (size_t)lround(fmin(share, 1) * (double)(width * steps));
    fx_label bar = {""};
    for (size_t part; (part = FX_MIN(left, steps)); left -= part)
        bar = fx_label_printf("%s%s", bar.text, bar_piece(part));
    return bar;
}

static void print_bins(const fx_statistics *s, const uint64_t *counts)
{
    size_t bins = s->max > s->min ? CLI_LARGE_BINS : 1;
    uint64_t most = tallest(counts, bins);
    int count_width = (int)FX_MAX(strlen(cli_count(most).text), strlen("values"));
    size_t columns = cli_columns(stdout) ? FX_MIN(cli_columns(stdout), (size_t)100) : 80;
    size_t used = 15 + (size_t)count_width, room = FX_MAX(columns, used + 2) - used;

    cli_styled(stdout, CLI_BOLD, "%11s  %*s", "from", count_width, "values");
    putchar('\n');
    for (size_t i = 0; i < bins; i++) {
        double share = (double)i / (double)bins;
        printf("%11.4g  %*s%s", s->min * (1 - share) + s->max * share, count_width,
               cli_count(counts[i]).text, counts[i] ? "  " : "");
        print_bar(scaled(counts[i], most, room * EIGHTHS));
        putchar('\n');
    }
}

void cli_print_histogram(const fx_tensor *tensor, const fx_statistics *statistics,
                         const uint64_t counts[static CLI_LARGE_BINS])
{
    cli_styled(stdout, CLI_BOLD, "%s", cli_safe(tensor->name));
    printf(": %s %s\n", fx_dtype_name(tensor->dtype), fx_tensor_shape_label(tensor).text);
    cli_paragraph("min %s, max %s, mean %s, std %s; %s zero, %s NaN, %s infinite",
                  fx_format_figure(statistics->min).text, fx_format_figure(statistics->max).text,
                  fx_format_figure(statistics->mean).text,
                  fx_format_figure(fx_statistics_deviation(statistics)).text,
                  cli_count(statistics->zeros).text, cli_count(statistics->nans).text,
                  cli_count(statistics->infinities).text);
    if (statistics->finite) {
        putchar('\n');
        print_bins(statistics, counts);
    }
}
