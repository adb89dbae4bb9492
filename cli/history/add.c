/* `fx history add`. */
#include "cli/history/add.h"
#include "cli/input/history.h"
#include "cli/input/input.h"
#include "cli/input/plan.h"
#include "cli/session/command.h"
#include "core/base/path.h"
#include "pipelines/stages/audience.h"

static const cli_option opt_round = {
    "round", 0, "N", .help = "its round (default: the model's, or one after the last)"};
static const cli_option opt_metric = {
    "metric", 0, "NAME=VALUE", "a figure to record with it; may be repeated", .repeats = true};

static fx_status parse_metrics(cli_session *session, fx_new_round *request, fx_error *err)
{
    cli_list given = cli_values(&session->args, &opt_metric);
    fx_figure *metrics = FX_NEW(&session->arena, fx_figure, given.count);
    for (size_t i = 0; metrics && i < given.count; i++) {
        char *value = fx_arena_strdup(&session->arena, given.items[i]);
        if (!value)
            return fx_out_of_memory(err);
        metrics[i].name = strsep(&value, "=");
        if (!value || !fx_parse_number(value, &metrics[i].value))
            return fx_fail(err, FX_ERR_USAGE,
                           "--metric needs a name and a number, as in accuracy=0.9, not '%s'",
                           given.items[i]);
        FX_TRY(fx_metric_check(&metrics[i], err));
    }
    request->metrics = metrics;
    request->metric_count = given.count;
    return metrics ? FX_OK : fx_out_of_memory(err);
}

fx_status cli_refuse_passphrase(const cli_session *session, fx_error *err)
{
    if (!cli_has(&session->args, &opt_passphrase))
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_USAGE,
                             "leave it out: a round is encrypted if the plan or its model is",
                             "--passphrase encrypts a model, not a history");
}

fx_status cli_history_audience(cli_session *session, fx_keyring **audience, fx_error *err)
{
    FX_TRY(cli_build_plan_pipeline(session, err));
    /* A party's own key may stand in for the plan's, and then does more than open the input. */
    const char *plans_key = session->keys.default_file;
    bool lacks_plans_key = plans_key && !fx_path_exists(plans_key);
    fx_audience_request wish = {.pipeline = &session->planned.pipeline,
                                .from_plan = true,
                                .offered = &session->keys,
                                .input_is_encrypted =
                                    cli_has_encrypted_input(session) && !lacks_plans_key,
                                .input_recipients = session->most_recipients};
    if (!fx_pipeline_encrypts(wish.pipeline) && !wish.input_is_encrypted)
        return FX_OK;
    *audience = &session->audience;
    return session->audience.loaded
               ? FX_OK
               : fx_audience_decide(&session->audience, &wish, &session->ctx, err);
}

static void print_added(const fx_history *history, const fx_round *stored, bool was_known,
                        size_t metrics)
{
    const fx_round *base = fx_history_numbered(history, stored->base);
    if (was_known) {
        printf("Round %d is in the history already%s\n", stored->round,
               metrics ? "; its metrics were added" : "");
    } else {
        cli_styled(stdout, CLI_GREEN, "Added");
        printf(" round %d to %s (%s, %s)\n", stored->round, cli_safe(history->folder),
               cli_size(stored->size).text,
               base ? fx_label_printf("a difference from round %d", base->round).text : "whole");
    }
    fflush(stdout);
}

fx_status cli_add_round(cli_session *session, fx_new_round request, fx_error *err)
{
    const char *folder;
    fx_read_options options;
    fx_label plan_hash;
    FX_TRY(cli_history_folder(session, &folder, err));
    FX_TRY(cli_history_reading(session, &options, err));
    FX_TRY(cli_history_audience(session, &request.audience, err));
    FX_TRY(cli_plan_hash_if_any(session, &plan_hash, err));
    request.plan = plan_hash.text[0] ? plan_hash.text : NULL;

    fx_history history = {0};
    const fx_round *stored;
    bool was_known;
    fx_status st = fx_history_lock(&history, folder, err);
    if (st == FX_OK)
        st = fx_history_add(&history, &request, &stored, &was_known, &options, err);
    if (st == FX_OK && !cli_is_quiet() && !session->is_silent)
        print_added(&history, stored, was_known, request.metric_count);
    fx_history_release(&history);
    return st;
}

static fx_status run(cli_session *session, fx_error *err)
{
    fx_new_round request = {0};
    fx_model *model;
    double round = -1;
    FX_TRY(cli_refuse_passphrase(session, err));
    FX_TRY(cli_integer(&session->args, &opt_round, 0, INT32_MAX, &round, err));
    FX_TRY(parse_metrics(session, &request, err));
    FX_TRY(cli_open_model(session, session->args.operands.items[0], &model, err));
    FX_TRY(cli_unlock(session, model, err));
    request.model = model;
    request.round = round < 0 && model->has_round ? model->round : (int32_t)round;
    FX_TRY(cli_add_round(session, request, err));
    if (session->keys.file_count && !session->audience.loaded)
        cli_log(CLI_WARNING, "--key-file is given, but the round is not encrypted: it is only if "
                             "the plan or the model is");
    return FX_OK;
}

const cli_command cmd_history_add = {
    .group = "history",
    .verb = "add",
    .usage = "MODEL [--round N] [--metric NAME=VALUE]...",
    .summary = "keep a round, exactly",
    .description =
        "Stores the model in save/history, as a difference from the round before where that "
        "is smaller. Any model command then takes @N for round N.",
    .examples = "fx history add last --metric accuracy=0.87\n"
                "fx model save -i @4 -o model.pt\n",
    .options = (const cli_option *const[]){&opt_round, &opt_metric, &opt_base, &opt_plan,
                                           &opt_select, NULL},
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
