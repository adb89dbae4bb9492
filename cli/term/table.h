/* An aligned table that fits the terminal: it sheds spare columns, then shortens the first. */
#ifndef FX_CLI_TERM_TABLE_H
#define FX_CLI_TERM_TABLE_H

#include "cli/term/term.h"
#include "core/base/arena.h"

enum { CLI_MAX_COLUMNS = 16 };
/* A column at least this spare goes before the first one is made short. */
enum { CLI_EXTRA = 10 };

typedef struct {
    const char *title;
    bool right;
    int spare; /* The column with the highest number is the first to go; 0 always stays. */
} cli_column;

/* Starts as {.columns = ..., .count = ...}. */
typedef struct {
    const cli_column *columns;
    size_t count;
    fx_arena arena;
    const char **cells;
    size_t cell_count;
    bool failed;
} cli_table;

/* Adds the next cell, row by row. The text is made safe. */
void cli_cell(cli_table *table, const char *fmt, ...) FX_PRINTF(2, 3);
/* Prints the table to stdout, and releases it. */
fx_status cli_table_print(cli_table *table, fx_error *err);

#endif
