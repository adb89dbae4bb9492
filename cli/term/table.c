/* Lays out tables. */
#include "cli/term/table.h"

enum { GAP = 2, COMFORTABLE_NAME = 32, SHORTEST_NAME = 12 };

void cli_cell(cli_table *table, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    const char *text = fx_arena_vprintf(&table->arena, fmt, args);
    va_end(args);
    if (text)
        text = fx_arena_strdup(&table->arena, cli_safe(text));
    const char **cells =
        fx_arena_grow(&table->arena, table->cells, table->cell_count, sizeof *cells);
    table->failed |= !text || !cells;
    if (!table->failed) {
        table->cells = cells;
        cells[table->cell_count++] = text;
    }
}

static size_t total_width(const size_t *widths, size_t count)
{
    size_t total = widths[0];
    for (size_t i = 1; i < count; i++)
        total += widths[i] ? GAP + widths[i] : 0;
    return total;
}

/* Hides columns, by a width of zero, until the table fits or none is `least_spare` or more. */
static void shed(const cli_table *table, size_t *widths, size_t columns, int least_spare)
{
    while (total_width(widths, table->count) > columns) {
        size_t sparest = 0;
        for (size_t i = 1; i < table->count; i++)
            if (widths[i] && table->columns[i].spare >= table->columns[sparest].spare)
                sparest = i;
        if (table->columns[sparest].spare < least_spare)
            break;
        widths[sparest] = 0;
    }
}

static void fit(const cli_table *table, size_t *widths, size_t columns)
{
    size_t first = widths[0];
    widths[0] = FX_MIN(first, (size_t)COMFORTABLE_NAME);
    shed(table, widths, columns, CLI_EXTRA);
    widths[0] = FX_MIN(first, (size_t)SHORTEST_NAME);
    shed(table, widths, columns, 1);
    widths[0] +=
        FX_MIN(first - widths[0], columns - FX_MIN(columns, total_width(widths, table->count)));

    /* As a last resort, the widest columns are cut too. */
    while (total_width(widths, table->count) > columns) {
        size_t widest = 0;
        for (size_t i = 1; i < table->count; i++)
            widest = widths[i] >= widths[widest] ? i : widest;
        if (widths[widest] <= SHORTEST_NAME)
            break;
        widths[widest]--;
    }
}

/* Tensor names differ at their ends, so it is the start that goes. */
static const char *shorten(const char *text, size_t width)
{
    size_t excess = cli_width(text) - width;
    while (*text && excess < SIZE_MAX / 2 && excess) {
        fx_label letter = {{*text++}};
        for (size_t i = 1; (*text & 0xc0) == 0x80 && i < 4; i++)
            letter.text[i] = *text++;
        excess -= cli_width(letter.text);
    }
    return text;
}

static void print_row(const cli_table *table, const char *const *cells, const size_t *widths,
                      cli_style style)
{
    size_t owed = 0; /* Spaces are printed only before text, so that no line ends in them. */
    for (size_t i = 0; i < table->count; i++) {
        if (!widths[i])
            continue;
        const char *text = cells[i], *dots = "";
        if (cli_width(text) > widths[i]) {
            dots = cli_unicode() ? "\u2026" : "...";
            text = shorten(text, widths[i] - cli_width(dots));
        }
        size_t padding = widths[i] - cli_width(dots) - cli_width(text);
        owed += table->columns[i].right ? padding : 0;
        if (text[0]) {
            printf("%*s", (int)owed, "");
            cli_styled(stdout, style, "%s%s", dots, text);
            owed = 0;
        }
        owed += GAP + (table->columns[i].right ? 0 : padding);
    }
    putchar('\n');
}

fx_status cli_table_print(cli_table *table, fx_error *err)
{
    size_t widths[CLI_MAX_COLUMNS] = {0};
    const char *titles[CLI_MAX_COLUMNS] = {0};
    for (size_t i = 0; i < table->count; i++) {
        titles[i] = table->columns[i].title;
        widths[i] = cli_width(titles[i]);
    }
    for (size_t i = 0, column = 0; i < table->cell_count; i++) {
        widths[column] = FX_MAX(widths[column], cli_width(table->cells[i]));
        column = column + 1 < table->count ? column + 1 : 0;
    }
    if (cli_columns(stdout))
        fit(table, widths, cli_columns(stdout));

    if (!table->failed) {
        print_row(table, titles, widths, CLI_BOLD);
        for (size_t i = 0; i < table->cell_count; i += table->count)
            print_row(table, table->cells + i, widths, CLI_PLAIN);
    }
    fx_arena_release(&table->arena);
    return table->failed ? fx_out_of_memory(err) : FX_OK;
}
