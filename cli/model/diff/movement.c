/* The tables of `fx model diff`. */
#include "cli/model/diff/movement.h"

#include <math.h>
#include <stdlib.h>

#include "cli/term/histogram.h"
#include "cli/term/term.h"

static const fx_table_column tensor_columns[] = {{"tensor", false, 0},
                                                 {"max error", true, 0},
                                                 {"SNR dB", true, 0},
                                                 {"cosine", true, 1},
                                                 {"values changed", true, FX_EXTRA_COLUMN}};

static void add_tensor(fx_table *table, const fx_match *m)
{
    double cosine = fx_distance_cosine(&m->distance);
    fx_cell(table, "%s", m->a->name);
    fx_cell(table, "%s", fx_format_figure(m->distance.max_error).text);
    fx_cell(table, "%.1f", m->snr);
    fx_cell(table, "%s", isnan(cosine) ? "-" : fx_label_printf("%.6f", cosine).text);
    if (table->count == FX_COUNT(tensor_columns))
        fx_cell(table, "%.3g%%", 100 * (double)m->distance.unequal / (double)m->a->count);
}

fx_status cli_print_every_change(const fx_comparison *c, fx_error *err)
{
    fx_table table = {.columns = tensor_columns, .count = FX_COUNT(tensor_columns)};
    for (const fx_match *m = c->matches; m < c->matches + c->count; m++)
        if (m->distance.unequal)
            add_tensor(&table, m);
    return cli_table_print(&table, err);
}

/* Weights come first: a counter always moves, and a statistic moves far. */
static int by_interest(const void *left, const void *right)
{
    const fx_match *x = left, *y = right;
    if (x->a->role != y->a->role)
        return x->a->role < y->a->role ? -1 : 1;
    if (x->snr != y->snr)
        return x->snr < y->snr ? -1 : 1;
    return (x->a > y->a) - (x->a < y->a);
}

static fx_status print_leaders(fx_match *moved, size_t count, fx_error *err)
{
    qsort(moved, count, sizeof *moved, by_interest);
    size_t shown = count > CLI_GLANCE_ROWS ? CLI_LEADERS : count, left[FX_ROLES] = {0};
    /* Long names need the room of the last column. */
    fx_table table = {.columns = tensor_columns,
                      .count = FX_COUNT(tensor_columns) - (shown < count)};
    for (size_t i = 0; i < shown; i++)
        add_tensor(&table, &moved[i]);
    FX_TRY(cli_table_print(&table, err));

    for (size_t i = shown; i < count; i++)
        left[moved[i].a->role]++;
    fx_line rest = {""};
    for (fx_role role = 0; role < FX_ROLES; role++)
        if (left[role])
            fx_line_add(&rest, ", ", "%s %s%s", cli_count(left[role]).text,
                        role == FX_ROLE_OPAQUE ? "other" : fx_role_name(role),
                        fx_plural(left[role]));
    if (shown < count)
        cli_paragraph("Also changed: %s (--all lists them)", rest.text);
    return FX_OK;
}

/* The length of the change to the row's weights, as a share of their own. */
static double change_of(const cli_row *row, const fx_model *a, const fx_distance *distances)
{
    fx_distance total = {0};
    for (const cli_member *m = row->members; m < row->members + row->count; m++)
        if (m->tensor->role == FX_ROLE_WEIGHT)
            fx_distance_add(&total, &distances[m->tensor - a->tensors]);
    return pow(10, -fx_distance_snr(&total) / 20);
}

static fx_status print_bars(const cli_folding *folding, const fx_model *a,
                            const fx_distance *distances, fx_error *err)
{
    enum { BAR_WIDTH = 24, MOST_DECIMALS = 9 };
    static const fx_table_column columns[] = {
        {"layer", false, 0}, {"weights moved", true, 0}, {"", false, 1}};
    const cli_row *end = folding->rows + folding->count;
    double most = 0;
    for (const cli_row *row = folding->rows; row < end; row++) {
        double change = change_of(row, a, distances);
        most = isfinite(change) ? fmax(most, change) : most;
    }
    /* The greatest has three digits, and the rest line up with it. */
    int decimals = most > 0 ? (int)fmax(0, fmin(-floor(log10(most)), MOST_DECIMALS)) : 0;
    fx_table table = {.columns = columns, .count = FX_COUNT(columns)};
    for (const cli_row *row = folding->rows; row < end; row++) {
        if (!row->has_weights)
            continue;
        double change = change_of(row, a, distances);
        fx_cell(&table, "%s", row->label);
        fx_cell(&table, change < 1e6 ? "%.*f%%" : "%.*g%%", decimals, 100 * change);
        fx_cell(&table, "%s", change > 0 ? cli_bar(change / most, BAR_WIDTH).text : "");
    }
    putchar('\n');
    return cli_table_print(&table, err);
}

fx_status cli_print_movement(const fx_comparison *c, const fx_model *a, cli_fold_style style,
                             fx_arena *arena, fx_error *err)
{
    fx_match *moved = FX_NEW(arena, fx_match, c->count);
    fx_distance *distances = FX_NEW(arena, fx_distance, a->count);
    if (!moved || !distances)
        return fx_out_of_memory(err);
    size_t count = 0;
    for (const fx_match *m = c->matches; m < c->matches + c->count; m++) {
        if (m->a)
            distances[m->a - a->tensors] = m->distance;
        if (m->distance.unequal)
            moved[count++] = *m;
    }
    FX_TRY(print_leaders(moved, count, err));

    cli_folding folding;
    style.tells_blocks_apart = style.depth == 0;
    FX_TRY(cli_fold(&folding, a, style, arena, err));
    bool has_bars = moved->a->role == FX_ROLE_WEIGHT && (folding.count > 1 || style.depth);
    return has_bars ? print_bars(&folding, a, distances, err) : FX_OK;
}
