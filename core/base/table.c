/* Lays out tables. */
#include "core/base/table.h"

#include "core/base/printable.h"

enum { GAP = 2, COMFORTABLE_NAME = 32, SHORTEST_NAME = 12 };

void fx_cell(fx_table *table, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    const char *text = fx_arena_vprintf(&table->arena, fmt, args);
    va_end(args);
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
static void shed(const fx_table *table, size_t *widths, size_t columns, int least_spare)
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

static void fit(const fx_table *table, size_t *widths, size_t columns)
{
    size_t first = widths[0];
    widths[0] = FX_MIN(first, (size_t)COMFORTABLE_NAME);
    shed(table, widths, columns, FX_EXTRA_COLUMN);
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
    size_t excess = fx_text_width(text) - width;
    while (*text && excess < SIZE_MAX / 2 && excess) {
        fx_label letter = {{*text++}};
        for (size_t i = 1; (*text & 0xc0) == 0x80 && i < 4; i++)
            letter.text[i] = *text++;
        excess -= fx_text_width(letter.text);
    }
    return text;
}

static void add_line(fx_buf *out, const fx_table *table, const char *const *cells,
                     const size_t *widths, bool unicode)
{
    fx_printable room;
    size_t owed = 0; /* Spaces are added only before text, so that no line ends in them. */
    for (size_t i = 0; i < table->count; i++) {
        if (!widths[i])
            continue;
        const char *text = fx_make_printable(&room, cells[i], unicode), *dots = "";
        if (fx_text_width(text) > widths[i]) {
            dots = unicode ? "\u2026" : "...";
            text = shorten(text, widths[i] - fx_text_width(dots));
        }
        size_t padding = widths[i] - fx_text_width(dots) - fx_text_width(text);
        owed += table->columns[i].right ? padding : 0;
        if (text[0]) {
            fx_buf_fill(out, ' ', owed);
            fx_buf_puts(out, dots);
            fx_buf_puts(out, text);
            owed = 0;
        }
        owed += GAP + (table->columns[i].right ? 0 : padding);
    }
}

fx_status fx_table_render(fx_table *table, size_t width, bool unicode, fx_buf *out, fx_error *err)
{
    size_t widths[FX_MAX_COLUMNS] = {0};
    const char *titles[FX_MAX_COLUMNS] = {0};
    fx_printable room;
    for (size_t i = 0; i < table->count; i++) {
        titles[i] = table->columns[i].title;
        widths[i] = fx_text_width(titles[i]);
    }
    for (size_t i = 0, column = 0; i < table->cell_count; i++) {
        size_t needed = fx_text_width(fx_make_printable(&room, table->cells[i], unicode));
        widths[column] = FX_MAX(widths[column], needed);
        column = column + 1 < table->count ? column + 1 : 0;
    }
    if (width)
        fit(table, widths, width);

    add_line(out, table, titles, widths, unicode);
    for (size_t i = 0; !table->failed && i < table->cell_count; i += table->count) {
        fx_buf_puts(out, "\n");
        add_line(out, table, table->cells + i, widths, unicode);
    }
    fx_arena_release(&table->arena);
    fx_buf_text(out);
    return table->failed || out->failed ? fx_out_of_memory(err) : FX_OK;
}
