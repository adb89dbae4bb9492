/* `fx history add`. */
#include "cli/history/add.h"
#include "cli/input/history.h"
#include "cli/input/input.h"
#include "cli/input/plan.h"
#include "cli/session/command.h"
#include "core/base/path.h"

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
    return fx_fail_with_hint(
        err, FX_ERR_USAGE,
        "leave it out: a round is encrypted if the plan or its model is, or with --key-file",
        "--passphrase encrypts a model, not a history");
}

/* A round follows the one before it, even if that is too damaged to name its readers. */
static fx_status follow_last_round(cli_session *session, const char *folder, fx_error *err)
{
    fx_history history = {0};
    fx_model *file = NULL;
    fx_status st = fx_history_open(&history, folder, err);
    const fx_round *last = st == FX_OK && history.count ? &history.rounds[history.count - 1] : NULL;
    if (last && fx_round_is_encrypted(last)) {
        const char *path = fx_path_join(&session->arena, folder, last->file);
        fx_read_options options = {&session->ctx, .keys = &session->keys};
        session->lineage.exists = true;
        st = path ? fx_model_open(&file, path, &options, err) : fx_out_of_memory(err);
        st = st == FX_OK ? cli_follow(session, file, false, err) : st == FX_ERR_DATA ? FX_OK : st;
    }
    fx_model_free(file);
    fx_history_release(&history);
    return st;
}

/* Leaves the request's audience NULL for a plain round. */
static fx_status find_audience(cli_session *session, const char *folder, fx_new_round *request,
                               fx_error *err)
{
    FX_TRY(follow_last_round(session, folder, err));
    fx_pipeline pipeline = fx_pipeline_lossless(false);
    fx_secrecy_facts facts = cli_secrecy_facts(session, FX_FILE_OF_RUN, folder);
    fx_keyring_release(&session->audience);
    FX_TRY(fx_secrecy_decide(&pipeline, &session->audience, &facts, &session->ctx, err));
    request->audience = fx_pipeline_encrypts(&pipeline) ? &session->audience : NULL;
    return FX_OK;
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
    FX_TRY(find_audience(session, folder, &request, err));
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
    FX_TRY(cli_check_ordered(session, err));
    request.model = model;
    request.round = round < 0 && model->has_round ? model->round : (int32_t)round;
    return cli_add_round(session, request, err);
}

const cli_command cmd_history_add = {
    .group = "history",
    .verb = "add",
    .usage = "MODEL [--round N] [--metric NAME=VALUE]...",
    .summary = "keep a round, exactly",
    .description =
        "Stores the model in local_state/history, as a difference from the round before where that "
        "is smaller. Any model command then takes @N for round N.",
    .examples = "fx history add last --metric accuracy=0.87\n"
                "fx model save -i @4 -o model.pt\n",
    .options = (const cli_option *const[]){&opt_round, &opt_metric, &opt_base, &opt_plan,
                                           &opt_select, NULL},
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
