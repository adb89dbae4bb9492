/* `fx model tune`. */
#include <math.h>

#include "cli/input/input.h"
#include "cli/session/command.h"
#include "cli/term/json.h"
#include "core/model/roles.h"
#include "pipelines/tune/tune.h"
#include "plans/build.h"

static const cli_option opt_min_snr = {
    "min-snr", 0, "DB", .help = "pick the smallest with at least this signal-to-noise ratio"};
static const cli_option opt_max_size = {
    "max-size", 0, "SIZE", .help = "pick the most exact that fits: bytes, or 200K, 5MB, 1.5GiB"};

static const double worst_tensor_margin = 10; /* Decibels. */

static void log_trial(const fx_trial *trial, const fx_error *refusal)
{
    fx_line spec = fx_pipeline_spec(&trial->pipeline);
    if (refusal)
        cli_log(CLI_DEBUG, "tried %s: %s", spec.text, refusal->message);
    else
        cli_log(CLI_DEBUG, "tried %s on %s: %s, %.2f dB", spec.text,
                trial->estimated ? "a sample" : "the whole model", cli_size(trial->size).text,
                trial->snr);
}

static fx_label decibels(double snr)
{
    return snr == INFINITY ? fx_label_printf("exact") : fx_label_printf("%.1f", snr);
}

static fx_status print_table(const fx_tuning *tuning, const fx_model *model, fx_error *err)
{
    static const fx_table_column columns[] = {
        {"pipeline", false, 0}, {"", false, 0},
        {"size", true, 0},      {"bits", true, FX_EXTRA_COLUMN + 1},
        {"SNR dB", true, 0},    {"worst", true, FX_EXTRA_COLUMN},
        {"max error", true, 1}, {"pack MB/s", true, 2},
        {"unpack", true, 3}};
    fx_table table = {.columns = columns, .count = FX_COUNT(columns)};
    bool any_estimated = false;
    for (const fx_trial *t = tuning->candidates; t < tuning->candidates + tuning->count; t++) {
        any_estimated |= t->estimated;
        fx_cell(&table, "%s", fx_pipeline_spec(&t->pipeline).text);
        fx_cell(&table, "%s",
                t == tuning->best                   ? "<"
                : fx_tuning_is_efficient(tuning, t) ? "*"
                                                    : "");
        fx_cell(&table, "%s%s", t->estimated ? "~" : "", cli_size(t->size).text);
        fx_cell(&table, "%.*f", tuning->base ? 2 : 1,
                8 * (double)t->size / fmax((double)fx_model_values(model), 1));
        fx_cell(&table, "%s", decibels(t->snr).text);
        fx_cell(&table, "%s", decibels(t->worst_snr).text);
        fx_cell(&table, "%s", fx_format_figure(t->max_error).text);
        fx_cell(&table, "%.0f", t->pack_speed / 1e6);
        fx_cell(&table, "%.0f", t->unpack_speed / 1e6);
    }
    FX_TRY(cli_table_print(&table, err));
    putchar('\n');
    cli_paragraph("%s* nothing is both smaller and more exact%s",
                  tuning->best ? "< the pick; " : "", any_estimated ? "; ~ from a sample" : "");
    if (tuning->base)
        cli_paragraph("Each is a difference from %s, and its SNR is that of the update.",
                      tuning->base->path);
    return FX_OK;
}

static bool has_float64(const fx_model *model)
{
    for (size_t i = 0; i < model->count; i++)
        if (model->tensors[i].dtype == FX_F64)
            return true;
    return false;
}

static fx_status print_section(fx_pipeline pipeline, const fx_model *model, fx_arena *arena,
                               fx_error *err)
{
    fx_step *step = &pipeline.steps[0];
    if (fx_step_value(step, "narrow") && !has_float64(model)) {
        const fx_setting *narrow;
        FX_TRY(fx_stage_find_setting(step->stage, "narrow", &narrow, err));
        FX_TRY(fx_step_set_number(step, narrow, true, err));
    }
    const char *section = fx_pipeline_section(&pipeline, arena);
    if (!section)
        return fx_out_of_memory(err);
    printf("\nFor plan.yaml:\n\n%s", section);
    return FX_OK;
}

/* A plan's pipeline also packs whole models, which a rate that suits an update would ruin. */
static fx_status print_pick(const fx_tuning *tuning, const fx_model *model, fx_arena *arena,
                            fx_error *err)
{
    if (tuning->base)
        printf("\nFor '%s model pack', with the same --base:\n\n--pipeline %s\n", fx_program(),
               fx_pipeline_spec(&tuning->best->pipeline).text);
    else
        FX_TRY(print_section(tuning->best->pipeline, model, arena, err));
    return FX_OK;
}

static fx_status print_json(const fx_tuning *tuning, fx_error *err)
{
    cli_json json = cli_json_object();
    cli_json_open(&json, "candidates", '[');
    for (const fx_trial *t = tuning->candidates; t < tuning->candidates + tuning->count; t++) {
        cli_json_open(&json, NULL, '{');
        cli_json_string(&json, "pipeline", fx_pipeline_spec(&t->pipeline).text);
        cli_json_count(&json, "size", t->size);
        cli_json_number(&json, "snr_db", t->snr);
        cli_json_number(&json, "worst_snr_db", t->worst_snr);
        cli_json_number(&json, "max_error", t->max_error);
        cli_json_number(&json, "pack_speed", round(t->pack_speed));
        cli_json_number(&json, "unpack_speed", round(t->unpack_speed));
        cli_json_bool(&json, "estimated", t->estimated);
        cli_json_bool(&json, "efficient", fx_tuning_is_efficient(tuning, t));
        cli_json_close(&json, '}');
    }
    cli_json_close(&json, ']');
    cli_json_string(&json, "signal", tuning->base ? "update" : "weights");
    cli_json_string(&json, "best",
                    tuning->best ? fx_pipeline_spec(&tuning->best->pipeline).text : NULL);
    return cli_json_print(&json, err);
}

static fx_status run(cli_session *session, fx_error *err)
{
    const cli_args *args = &session->args;
    fx_tuning tuning = {.min_snr = -INFINITY, .max_size = INFINITY, .on_trial = log_trial};
    FX_TRY(cli_number(args, &opt_min_snr, -INFINITY, INFINITY, &tuning.min_snr, err));
    FX_TRY(cli_bytes(args, &opt_max_size, &tuning.max_size, err));

    fx_model *model;
    FX_TRY(cli_open_model(session, args->operands.items[0], &model, err));
    FX_TRY(cli_unlock(session, model, err));
    FX_TRY(fx_roles_settle(model, model, err));
    FX_TRY(cli_starting_model(session, &tuning.base, err));
    tuning.encrypts = fx_is_encrypted(model);
    FX_TRY(fx_tune(&tuning, model, &session->ctx, err));

    bool json = cli_has(args, &opt_json);
    FX_TRY(json ? print_json(&tuning, err) : print_table(&tuning, model, err));
    if (!tuning.best)
        return fx_fail_with_hint(err, FX_ERR_DATA, "loosen --max-size or --min-snr",
                                 "no pipeline packs '%s' within the limit", model->path);
    if (tuning.best->worst_snr < tuning.min_snr - worst_tensor_margin)
        cli_log(CLI_WARNING,
                "the pick meets the limit as a whole, but its worst tensor has %.1f dB, so check "
                "the accuracy",
                tuning.best->worst_snr);
    return json ? FX_OK : print_pick(&tuning, model, &session->arena, err);
}

const cli_command cmd_model_tune = {
    .group = "model",
    .verb = "tune",
    .usage = "MODEL [--base OLD] [--min-snr DB] [--max-size SIZE]",
    .summary = "measure the pipelines on a model, and pick one",
    .description = "Shows each pipeline's size, error and speed on this model, and prints the "
                   "section for plan.yaml. A large model is sampled, but the pick is measured on "
                   "all of it. With no limit the pick is the smallest lossless one. With --base it "
                   "measures differences from that model, and the SNR of the update.",
    .examples = "fx model tune best --min-snr 30\n"
                "fx model tune model.pt --max-size 200KB\n"
                "fx model tune last --base init --min-snr 5\n",
    .options = (const cli_option *const[]){&opt_min_snr, &opt_max_size, &opt_json, &opt_plan,
                                           &opt_base, &opt_select, NULL},
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
