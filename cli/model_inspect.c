/* `fx model inspect`. */
#include "cli/command.h"
#include "cli/table.h"
#include "pipelines/unpack.h"

static fx_status inspect_one(cli_session *session, const char *name, fx_error *err)
{
    static const cli_column columns[] = {
        {"tensor", false, 0}, {"dtype", false, 0}, {"shape", false, 0}, {"stored", true, 1}};
    fx_model *model;
    FX_TRY(cli_open_model(session, name, &model, err));
    printf("%s\npipeline  %s\nround     %d\n\n", cli_safe(model->path),
           fx_packing_name(fx_packing_of(model)).text, model->round);
    cli_table table = {.columns = columns, .count = FX_COUNT(columns)};
    for (const fx_tensor *tensor = model->tensors; tensor < model->tensors + model->count;
         tensor++) {
        cli_cell(&table, "%s", tensor->name);
        cli_cell(&table, "%s", fx_dtype_name(tensor->dtype));
        cli_cell(&table, "%s", fx_tensor_shape_label(tensor).text);
        cli_cell(&table, "%s", cli_size(tensor->stored_size).text);
    }
    return cli_table_print(&table, err);
}

static fx_status run(cli_session *session, fx_error *err)
{
    for (size_t i = 0; i < session->args.operands.count; i++)
        FX_TRY(inspect_one(session, session->args.operands.items[i], err));
    return FX_OK;
}

const cli_command cmd_model_inspect = {
    .group = "model",
    .verb = "inspect",
    .usage = "MODEL...",
    .summary = "show what a model holds",
    .description =
        "Lists a model's pipeline, round and tensors. It reads only the index, and needs no key.",
    .examples = "fx model inspect save/best.pbuf\n",
    .options = (const cli_option *const[]){&opt_plan, NULL},
    .min_operands = 1,
    .max_operands = CLI_ANY,
    .run = run,
};
