/* An inspection for people: the summary, and the table of tensors. */
#include "cli/model/inspect/inspection.h"
#include "cli/term/histogram.h"
#include "core/model/metadata.h"
#include "core/model/roles.h"
#include "pipelines/pbuf/appendix.h"
#include "pipelines/pbuf/unpack.h"
#include "pipelines/stages/recipients.h"
#include "plans/plan.h"

enum { FORMAT, PIPELINE, KEYS, BASE, ROUND, TENSORS, PARAMETERS, SIZE, RATIO, BITS, FACT_COUNT };

static const char *const fact_names[FACT_COUNT] = {"format", "pipeline",    "keys",       "base",
                                                   "round",  "tensors",     "parameters", "size",
                                                   "ratio",  "bits a value"};

/* A fact that does not apply is empty. */
typedef struct {
    fx_line facts[FACT_COUNT];
} summary;

#define ADD_FACT(s, fact, ...) fx_line_add(&(s).facts[fact], " ", __VA_ARGS__)

static summary summarise(const fx_model *model)
{
    const fx_packing *packing = fx_packing_of(model);
    uint64_t values = fx_model_values(model);
    summary s = {0};
    ADD_FACT(s, FORMAT, "%s", model->format);
    ADD_FACT(s, TENSORS, "%s", cli_count(model->count).text);
    if (!fx_is_masked_upload(model))
        ADD_FACT(s, PARAMETERS, "%s", cli_count(values).text);
    ADD_FACT(s, SIZE, "%s", cli_size(model->size).text);
    if (packing) {
        ADD_FACT(s, PIPELINE, "%s", fx_packing_spec(packing).text);
        ADD_FACT(s, KEYS, "%s", fx_recipients_label(fx_stanzas_of(packing)).text);
    }
    if (fx_is_difference(model))
        ADD_FACT(s, BASE, "%s", fx_base_label(model).text);
    if (model->has_round)
        ADD_FACT(s, ROUND, "%d", model->round);
    if (values && !fx_is_masked_upload(model)) {
        ADD_FACT(s, RATIO, "%.2f", (double)fx_model_raw_size(model) / (double)model->size);
        ADD_FACT(s, BITS, "%.2f", 8 * (double)model->size / (double)values);
    }
    return s;
}

enum { INDENT = 14 };

/* A value may be a whole configuration or a picture, so only its start is shown. */
static void print_metadata(const fx_model *model)
{
    enum { MOST_SHOWN = 200 };
    const char *title = "metadata", *key;
    json_t *value;
    if (fx_appendix_is_locked(model))
        printf("%-*sencrypted\n", INDENT, title);
    json_object_foreach (model->metadata, key, value) {
        fx_line entry = {""};
        fx_line_add(&entry, "", "%.*s: %.*s%s", MOST_SHOWN, key, MOST_SHOWN,
                    json_string_value(value), json_string_length(value) > MOST_SHOWN ? "..." : "");
        printf("%-*s%s\n", INDENT, title, cli_safe(entry.text));
        title = "";
    }
}

static void print_upload(const fx_mask_header *upload)
{
    printf("%-*sone site's upload, which is noise until it is summed\n", INDENT, "masked");
    if (!upload->site_count)
        return;
    printf("%-*sthe key %s, one of %zu\n", INDENT, "site",
           fx_key_id_label(upload->ids[upload->place]).text, upload->site_count);
    printf("%-*s%s, at bits=%g\n", INDENT, "trained from",
           fx_checksum_label(upload->base.checksum).text, upload->bits);
}

static void print_summary(const cli_inspection *inspection)
{
    const fx_model *model = inspection->model;
    const fx_packing *packing = fx_packing_of(model);
    summary s = summarise(model);
    if (packing)
        ADD_FACT(s, PIPELINE, "(%s)", packing->lossy ? "lossy" : "lossless");
    cli_styled(stdout, CLI_BOLD, "%s", cli_safe(model->path));
    putchar('\n');
    for (size_t i = 0; i < FACT_COUNT; i++) {
        if (s.facts[i].text[0]) {
            printf("%-*s", INDENT, fact_names[i]);
            cli_wrapped(stdout, s.facts[i].text, INDENT, INDENT, cli_columns(stdout));
        }
    }
    if (fx_is_masked_upload(model))
        print_upload(&inspection->upload);
    print_metadata(model);
    for (size_t i = 0; i < model->extra_count; i++) {
        fx_line extra = {""};
        fx_line_add(&extra, "", "%.200s (%s)", model->extras[i].name, model->extras[i].kind);
        printf("%-*s%s\n", INDENT, i ? "" : "also holds", cli_safe(extra.text));
    }
    putchar('\n');
}

fx_label cli_bits(uint64_t bytes, uint64_t values)
{
    return values ? fx_label_printf("%.2f", 8 * (double)bytes / (double)values) : (fx_label){"-"};
}

static void add_index_cells(fx_table *table, const fx_tensor *tensor)
{
    fx_cell(table, "%s", tensor->name);
    fx_cell(table, "%s", fx_dtype_name(tensor->dtype));
    fx_cell(table, "%s", fx_tensor_shape_label(tensor).text);
}

static fx_status print_index(const fx_model *model, fx_error *err)
{
    static const fx_table_column columns[] = {
        {"tensor", false, 0}, {"dtype", false, 2},
        {"shape", false, 0},  {"values", true, FX_EXTRA_COLUMN + 1},
        {"stored", true, 3},  {"bits", true, FX_EXTRA_COLUMN},
        {"role", false, 1}};
    bool shows_roles = false;
    for (size_t i = 0; i < model->count && cli_columns(stdout); i++)
        shows_roles |= model->tensors[i].role != FX_ROLE_WEIGHT;
    fx_table table = {.columns = columns, .count = FX_COUNT(columns) - !shows_roles};
    for (const fx_tensor *t = model->tensors; t < model->tensors + model->count; t++) {
        add_index_cells(&table, t);
        fx_cell(&table, "%s", cli_count(t->count).text);
        fx_cell(&table, "%s", cli_size(t->stored_size).text);
        fx_cell(&table, "%s", cli_bits(t->stored_size, t->count).text);
        if (shows_roles)
            fx_cell(&table, "%s", fx_role_name(t->role));
    }
    return cli_table_print(&table, err);
}

void cli_add_statistics(fx_table *table, const fx_statistics *s, const uint64_t *bins)
{
    const fx_label cells[] = {
        fx_format_figure(s->min),  fx_format_figure(s->max),
        fx_format_figure(s->mean), fx_format_figure(fx_statistics_deviation(s)),
        cli_count(s->zeros),       cli_count(s->nans),
        cli_count(s->infinities),  cli_small_histogram(bins)};
    for (size_t cell = 0; cell < FX_COUNT(cells); cell++)
        fx_cell(table, "%s", cells[cell].text);
}

static fx_status print_statistics(const cli_inspection *inspection, fx_error *err)
{
    const fx_model *model = inspection->shown;
    size_t layers = inspection->folding.count;
    fx_statistics all = {0};
    for (size_t i = 0; i < model->count; i++)
        fx_statistics_add(&all, &inspection->statistics[i]);

    /* A column of zeros is the first to give way: the last line says as much. */
    const fx_table_column columns[] = {{layers ? "layer" : "tensor", false, 0},
                                       {"dtype", false, FX_EXTRA_COLUMN + 2},
                                       {"shape", false, FX_EXTRA_COLUMN + 1},
                                       {"min", true, 2},
                                       {"max", true, 2},
                                       {"mean", true, layers ? FX_EXTRA_COLUMN : 1},
                                       {"std", true, 0},
                                       {"zeros", true, layers ? FX_EXTRA_COLUMN : 3},
                                       {"NaN", true, all.nans ? 0 : FX_EXTRA_COLUMN + 3},
                                       {"inf", true, all.infinities ? 0 : FX_EXTRA_COLUMN + 3},
                                       {"histogram", false, 4}};
    fx_table table = {.columns = columns, .count = FX_COUNT(columns)};
    for (size_t i = 0; i < layers; i++)
        cli_add_layer_statistics(&table, inspection, &inspection->folding.rows[i]);
    for (size_t i = 0; i < model->count && !layers; i++) {
        add_index_cells(&table, &model->tensors[i]);
        cli_add_statistics(&table, &inspection->statistics[i],
                           inspection->small_bins + i * CLI_SMALL_BINS);
    }
    FX_TRY(cli_table_print(&table, err));
    putchar('\n');
    cli_paragraph("In all: %s zero, %s NaN, %s infinite", cli_count(all.zeros).text,
                  cli_count(all.nans).text, cli_count(all.infinities).text);
    return FX_OK;
}

static fx_status print_tensors(const cli_inspection *inspection, fx_error *err)
{
    const fx_model *shown = inspection->shown;
    bool is_folded = inspection->folding.count > 0,
         is_part = shown->count < inspection->model->count;
    FX_TRY(inspection->statistics ? print_statistics(inspection, err)
           : is_folded            ? cli_print_layers(&inspection->folding, err)
                                  : print_index(shown, err));
    if (!inspection->statistics && (is_folded || is_part))
        putchar('\n');
    if (is_part)
        cli_paragraph("Chosen: %s of %s tensors, with %s values", cli_count(shown->count).text,
                      cli_count(inspection->model->count).text,
                      cli_count(fx_model_values(shown)).text);
    if (is_folded) {
        cli_styled(stdout, CLI_DIM, "For more: --depth N or --all");
        putchar('\n');
    }
    return FX_OK;
}

fx_status cli_print_inspection(const cli_inspection *inspection, fx_error *err)
{
    if (inspection->statistics || !inspection->drawn) {
        print_summary(inspection);
        FX_TRY(print_tensors(inspection, err));
    }
    if (inspection->statistics && inspection->drawn)
        putchar('\n');
    if (inspection->drawn)
        cli_print_histogram(inspection->drawn, &inspection->drawn_statistics,
                            inspection->large_bins);
    return FX_OK;
}

enum { STATES = FX_COUNT(fx_state_names) };

static fx_status print_summaries(const fx_model *const *models, fx_error *err)
{
    fx_table_column columns[1 + STATES] = {{.title = ""}};
    summary summaries[STATES] = {0};
    fx_table table = {.columns = columns, .count = FX_COUNT(columns)};
    fx_cell(&table, "file");
    for (size_t m = 0; m < STATES; m++) {
        columns[1 + m].title = fx_state_names[m];
        fx_cell(&table, "%s", models[m] ? models[m]->path : "-");
        if (models[m])
            summaries[m] = summarise(models[m]);
    }
    for (size_t i = 0; i < FACT_COUNT; i++) {
        bool applies = false;
        for (size_t m = 0; m < STATES; m++)
            applies |= summaries[m].facts[i].text[0] != '\0';
        if (!applies)
            continue;
        fx_cell(&table, "%s", fact_names[i]);
        for (size_t m = 0; m < STATES; m++)
            fx_cell(&table, "%s", summaries[m].facts[i].text);
    }
    return cli_table_print(&table, err);
}

static bool is_listed(const fx_model *const *models, size_t count, const char *name)
{
    for (size_t m = 0; m < count; m++)
        if (models[m] && fx_model_find(models[m], name))
            return true;
    return false;
}

static void add_stored_sizes(fx_table *table, const fx_model *const *models,
                             const fx_tensor *tensor)
{
    for (size_t m = 0; m < STATES; m++) {
        const fx_tensor *own = models[m] ? fx_model_find(models[m], tensor->name) : NULL;
        if (own && !fx_tensor_same_shape(own, tensor))
            fx_cell(table, "%s", fx_tensor_shape_label(own).text);
        else
            fx_cell(table, "%s", own ? cli_size(own->stored_size).text : "-");
    }
}

fx_status cli_print_side_by_side(const fx_model *const models[static 3], fx_error *err)
{
    FX_TRY(print_summaries(models, err));
    putchar('\n');

    fx_table_column columns[3 + STATES] = {
        {"tensor", false, 0}, {"dtype", false, FX_EXTRA_COLUMN}, {"shape", false, 1}};
    fx_table table = {.columns = columns, .count = FX_COUNT(columns)};
    for (size_t m = 0; m < STATES; m++) {
        columns[3 + m] = (fx_table_column){fx_state_names[m], true, 0};
        for (size_t i = 0; models[m] && i < models[m]->count; i++) {
            const fx_tensor *tensor = &models[m]->tensors[i];
            if (!is_listed(models, m, tensor->name)) {
                add_index_cells(&table, tensor);
                add_stored_sizes(&table, models, tensor);
            }
        }
    }
    return cli_table_print(&table, err);
}
