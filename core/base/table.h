/* An aligned table that fits a width: it sheds spare columns, then shortens the first. */
#ifndef FX_CORE_BASE_TABLE_H
#define FX_CORE_BASE_TABLE_H

#include "core/base/arena.h"
#include "core/base/buf.h"

enum { FX_MAX_COLUMNS = 16 };
/* A column at least this spare goes before the first one is made short. */
enum { FX_EXTRA_COLUMN = 10 };

typedef struct {
    const char *title;
    bool right;
    int spare; /* The column with the highest number is the first to go; 0 always stays. */
} fx_table_column;

/* Starts as {.columns = ..., .count = ...}. */
typedef struct {
    const fx_table_column *columns;
    size_t count;
    fx_arena arena;
    const char **cells;
    size_t cell_count;
    bool failed;
} fx_table;

/* Adds the next cell, row by row. */
void fx_cell(fx_table *table, const char *fmt, ...) FX_PRINTF(2, 3);
/* Appends its lines, printable and with no newline after the last, and releases the table. A
 * `width` of zero sets no limit. */
fx_status fx_table_render(fx_table *table, size_t width, bool unicode, fx_buf *out, fx_error *err);

#endif
