/* The table of a model that is folded by layer. */
#include <math.h>

#include "cli/model/inspect/inspection.h"
#include "cli/term/histogram.h"

/* "23.5M" */
static fx_label rough_count(uint64_t count)
{
    static const char *const units[] = {"k", "M", "G", "T", "P", "E"};
    if (count < 1000)
        return cli_count(count);
    double scaled = (double)count / 1000;
    size_t unit = 0;
    for (; scaled >= 999.5; unit++)
        scaled /= 1000;
    return fx_label_printf("%.*f%s", (scaled < 99.95) + (scaled < 9.995), scaled, units[unit]);
}

/* The shape that the row's tensors of the highest rank share, if they do. */
static fx_label shape_of(const cli_row *row)
{
    const fx_tensor *chief = row->members->tensor;
    bool is_shared = true;
    for (size_t i = 1; i < row->count; i++) {
        const fx_tensor *t = row->members[i].tensor;
        if (t->rank > chief->rank)
            chief = t, is_shared = true;
        else if (t->rank == chief->rank)
            is_shared &= fx_tensor_same_shape(t, chief);
    }
    return is_shared && !row->has_parts ? fx_tensor_shape_label(chief) : (fx_label){""};
}

static const char *dtype_of(const cli_row *row)
{
    const char *name = NULL;
    for (const cli_member *m = row->members; m < row->members + row->count; m++)
        if (cli_speaks_for(row, m->tensor))
            name = !name || fx_streq(name, fx_dtype_name(m->tensor->dtype))
                       ? fx_dtype_name(m->tensor->dtype)
                       : "mixed";
    return name;
}

static fx_label repeats_of(const cli_row *row)
{
    if (row->repeats == 1)
        return (fx_label){""};
    return fx_label_printf("%s%zu", cli_unicode() ? "\u00d7" : "x", row->repeats);
}

fx_status cli_print_layers(const cli_folding *folding, fx_error *err)
{
    enum { BAR_WIDTH = 8 };
    static const fx_table_column columns[] = {{"layer", false, 0},
                                              {"", true, 0},
                                              {"tensors", true, FX_EXTRA_COLUMN + 3},
                                              {"dtype", false, FX_EXTRA_COLUMN + 2},
                                              {"shape", false, FX_EXTRA_COLUMN + 1},
                                              {"values", true, 2},
                                              {"bits", true, 1},
                                              {"stored", true, 0},
                                              {"", false, FX_EXTRA_COLUMN}};
    const cli_row *end = folding->rows + folding->count;
    uint64_t largest = 1;
    for (const cli_row *row = folding->rows; row < end; row++)
        largest = FX_MAX(largest, row->stored_size);
    fx_table table = {.columns = columns, .count = FX_COUNT(columns)};
    for (const cli_row *row = folding->rows; row < end; row++) {
        fx_cell(&table, "%s", row->label);
        fx_cell(&table, "%s", repeats_of(row).text);
        fx_cell(&table, "%s", cli_count(row->count).text);
        fx_cell(&table, "%s", dtype_of(row));
        fx_cell(&table, "%s", shape_of(row).text);
        fx_cell(&table, "%s", rough_count(row->values).text);
        fx_cell(&table, "%s", cli_bits(row->stored_size, row->values).text);
        fx_cell(&table, "%s", cli_size(row->stored_size).text);
        fx_cell(&table, "%s", cli_bar((double)row->stored_size / (double)largest, BAR_WIDTH).text);
    }
    return cli_table_print(&table, err);
}

static fx_statistics statistics_of(const cli_inspection *inspection, const cli_row *row)
{
    fx_statistics total = {.min = NAN, .max = NAN, .mean = NAN};
    for (const cli_member *m = row->members; m < row->members + row->count; m++) {
        fx_statistics part = inspection->statistics[m->tensor - inspection->shown->tensors];
        if (!cli_speaks_for(row, m->tensor))
            part = (fx_statistics){.nans = part.nans, .infinities = part.infinities};
        fx_statistics_add(&total, &part);
    }
    return total;
}

void cli_share_ranges(const cli_inspection *inspection, fx_statistics *ranges)
{
    for (size_t i = 0; i < inspection->folding.count; i++) {
        const cli_row *row = &inspection->folding.rows[i];
        fx_statistics total = statistics_of(inspection, row);
        for (const cli_member *m = row->members; m < row->members + row->count; m++)
            ranges[m->tensor - inspection->shown->tensors] = total;
    }
}

void cli_add_layer_statistics(fx_table *table, const cli_inspection *inspection, const cli_row *row)
{
    uint64_t bins[CLI_SMALL_BINS] = {0};
    /* The parts of a block were binned over ranges of their own. */
    for (size_t i = 0; i < row->count && !row->has_parts; i++) {
        const fx_tensor *tensor = row->members[i].tensor;
        size_t position = (size_t)(tensor - inspection->shown->tensors);
        for (size_t bin = 0; bin < CLI_SMALL_BINS && cli_speaks_for(row, tensor); bin++)
            bins[bin] += inspection->small_bins[position * CLI_SMALL_BINS + bin];
    }
    fx_statistics total = statistics_of(inspection, row);
    fx_cell(table, "%s", row->label);
    fx_cell(table, "%s", dtype_of(row));
    fx_cell(table, "%s", shape_of(row).text);
    cli_add_statistics(table, &total, bins);
}
