/* `fx model inspect --brief`: a line for each file, and which of them are one architecture. */
#include <xxhash.h>

#include "cli/input/input.h"
#include "cli/model/inspect/inspection.h"
#include "cli/term/json.h"
#include "core/model/rearrange.h"

/* Both are sums over the tensors, so their order does not matter. Formats differ in dtypes. */
typedef struct {
    uint64_t shapes, names;
} architecture;

typedef struct {
    architecture *seen; /* The first of each kind. */
    size_t kinds, files;
    bool any_renamed;
    fx_table table;
} overview;

static architecture architecture_of(const fx_model *model)
{
    architecture sums = {0};
    for (const fx_tensor *t = model->tensors; t < model->tensors + model->count; t++) {
        uint64_t shape = XXH3_64bits(t->shape, t->rank * sizeof *t->shape);
        sums.shapes += shape;
        sums.names += XXH3_64bits_withSeed(t->name, strlen(t->name), shape);
    }
    return sums;
}

/* A to Z, then AA and so on. */
static fx_label letters_for(size_t kind)
{
    enum { LETTERS = 26 };
    return fx_label_printf("%s%c", kind < LETTERS ? "" : letters_for(kind / LETTERS - 1).text,
                           (char)('A' + kind % LETTERS));
}

static const char *likely_framework(const fx_model *model)
{
    size_t dotted = 0, slashed = 0;
    for (const fx_tensor *t = model->tensors; t < model->tensors + model->count; t++) {
        dotted += fx_ends_with(t->name, "weight") || fx_ends_with(t->name, "bias");
        slashed += strchr(t->name, '/') != NULL;
    }
    if (model->count == 1 && fx_tensor_carries_text(model->tensors))
        return "XGBoost";
    if (fx_model_is_positional(model))
        return "Flower";
    if (fx_streq(model->format, fx_format_keras.name) || slashed > model->count / 2)
        return "Keras";
    return dotted || fx_streq(model->format, fx_format_pytorch.name) ? "PyTorch" : NULL;
}

static fx_status print_json(const fx_model *model, const char *kind, fx_error *err)
{
    cli_json json = cli_json_object();
    cli_json_string(&json, "path", model->path);
    cli_json_string(&json, "format", model->format);
    cli_json_string(&json, "pipeline", fx_packing_spec(fx_packing_of(model)).text);
    cli_json_round(&json, model->has_round, model->round);
    cli_json_count(&json, "parameters", fx_model_values(model));
    cli_json_string(&json, "framework", likely_framework(model));
    cli_json_string(&json, "architecture", kind);
    return cli_json_print(&json, err);
}

static void add_row(fx_table *table, const fx_model *model, const char *kind, bool is_renamed)
{
    const char *framework = likely_framework(model);
    fx_cell(table, "%s", model->path);
    fx_cell(table, "%s", fx_is_difference(model) ? "difference" : model->format);
    fx_cell(table, "%s", fx_packing_of(model) ? fx_packing_name(fx_packing_of(model)).text : "-");
    fx_cell(table, "%s", model->has_round ? fx_label_printf("%d", model->round).text : "-");
    fx_cell(table, "%s", cli_count(fx_model_values(model)).text);
    fx_cell(table, "%s", framework ? framework : "-");
    fx_cell(table, "%s%s", kind, is_renamed ? "*" : "");
}

static fx_status add_file(cli_session *session, const char *name, void *user, fx_error *err)
{
    overview *o = user;
    fx_model *model;
    FX_TRY(cli_open_as(session, name, (fx_read_options){.partial = true, .takes_uploads = true},
                       &model, err));
    fx_model_warn_of_omissions(model, &session->ctx);
    architecture own = architecture_of(model);
    size_t kind = 0;
    while (kind < o->kinds && o->seen[kind].shapes != own.shapes)
        kind++;
    if (kind == o->kinds) {
        architecture *seen = fx_arena_grow(&session->arena, o->seen, o->kinds, sizeof own);
        if (!seen)
            return fx_out_of_memory(err);
        o->seen = seen;
        seen[o->kinds++] = own;
    }
    if (cli_has(&session->args, &opt_json))
        return print_json(model, letters_for(kind).text, err);
    bool is_renamed = o->seen[kind].names != own.names;
    add_row(&o->table, model, letters_for(kind).text, is_renamed);
    o->any_renamed |= is_renamed;
    o->files++;
    return FX_OK;
}

fx_status cli_print_overview(cli_session *session, fx_error *err)
{
    static const fx_table_column columns[] = {{"file", false, 0},        {"format", false, 1},
                                              {"pipeline", false, 2},    {"round", true, 0},
                                              {"parameters", true, 0},   {"framework", false, 3},
                                              {"architecture", false, 0}};
    overview o = {.table = {.columns = columns, .count = FX_COUNT(columns)}};
    fx_status st = cli_each_model(session, add_file, &o, err);
    if (o.files == 0)
        return st;
    FX_TRY(cli_table_print(&o.table, err));
    if (o.any_renamed)
        cli_log(CLI_INFO,
                "* marks the same shapes as in the first file of that letter, under other names");
    return st;
}
