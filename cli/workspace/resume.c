/* `fx workspace resume`. OpenFL's file of round N holds the model that round N began with, and an
 * aggregator begins with the init file's round. So a model keeps its round, which is run again. */
#include <errno.h>

#include "cli/command.h"
#include "cli/copy.h"
#include "cli/history/checkpoint.h"
#include "cli/history/history.h"
#include "cli/input/bases.h"
#include "cli/input/input.h"
#include "cli/workspace/exact_init.h"
#include "core/base/path.h"

static const cli_option opt_from = {"from", 0, "MODEL",
                                    .help = "the model to go on from (default: last)"};
static const cli_option opt_round = {
    "round", 0, "N", .help = "the round to go on with (default: the model's, or else last's)"};

/* Each is NULL if there is none to keep. */
typedef struct {
    fx_model *init, *best, *last;
} state_files;

static fx_status open_init(cli_session *session, const char *path, fx_model **init, fx_error *err)
{
    if (!fx_path_exists(path))
        return FX_OK;
    fx_status st = cli_open_checkpoint(session, path, init, err);
    if (st == FX_ERR_DATA)
        fx_error_hint(err, "it would be replaced with no copy kept; move it away first");
    return st;
}

/* The crash may have cut one short, which must not stand in the way of resuming. */
static fx_model *open_if_whole(cli_session *session, const char *state_name)
{
    const char *path;
    fx_model *model;
    fx_error problem = {0};
    if (cli_state_path(session, state_name, &path, &problem) != FX_OK || !fx_path_exists(path))
        return NULL;
    if (cli_open_checkpoint(session, path, &model, &problem) == FX_OK &&
        cli_check_whole(session, model, &(bool){false}, &problem) == FX_OK)
        return model;
    cli_log(CLI_WARNING, "the %s model is not kept, and OpenFL will replace it: %s", state_name,
            problem.message);
    return NULL;
}

static fx_status open_last(cli_session *session, const fx_model *init, fx_model **last,
                           fx_error *err)
{
    const char *path;
    FX_TRY(cli_state_path(session, "last", &path, err));
    fx_status st = cli_open_checkpoint(session, path, last, err);
    if (st == FX_OK)
        st = cli_check_whole(session, *last, &(bool){false}, err);
    if (st != FX_OK) {
        fx_error_hint(err, "name another model with --from, such as best or a round's @N");
        return st;
    }
    if (init && (*last)->round < init->round)
        return fx_fail_with_hint(err, FX_ERR_DATA, "give --from last to go back to it",
                                 "'%s' is at round %d, behind '%s' at round %d", path,
                                 (*last)->round, init->path, init->round);
    return cli_check_against_plan(session, *last, err);
}

static fx_status open_source(cli_session *session, state_files *state, fx_model **source,
                             fx_error *err)
{
    const char *name = cli_value(&session->args, &opt_from);
    if (name) {
        FX_TRY(cli_open_model(session, name, source, err));
        FX_TRY(cli_check_whole(session, *source, &(bool){false}, err));
        state->last = open_if_whole(session, "last");
    } else {
        FX_TRY(open_last(session, state->init, &state->last, err));
        *source = state->last;
    }
    return cli_unlock(session, *source, err);
}

static int32_t default_round(const fx_model *source, const state_files *state)
{
    const fx_model *dated = source->has_round ? source : state->last ? state->last : state->init;
    return dated ? dated->round : 0;
}

static fx_status keep(cli_session *session, const fx_model *model, const char *label, fx_error *err)
{
    if (!model)
        return FX_OK;
    session->most_recipients = 0; /* A plain model is not to need the key of another input. */
    fx_status st = cli_unlock(session, model, err);
    if (st == FX_OK)
        st = cli_add_round(
            session, (fx_new_round){.model = model, .round = model->round, .label = label}, err);
    if (st == FX_ERR_DATA && !err->hint[0])
        fx_error_hint(err, "move it away to resume without it");
    return fx_wrap(err, st, "cannot keep '%s'", model->path);
}

/* fx's aggregator goes on from its progress file unless the init file has changed, and going back
 * to one model twice does not change it. From the old file it takes only the best score. */
static fx_status set_progress_aside(cli_session *session, fx_error *err)
{
    const char *last;
    if (cli_state_path(session, "last", &last, &(fx_error){0}) != FX_OK)
        return FX_OK;
    int stem = (int)(strlen(last) - strlen(fx_path_extension(last)));
    const char *path = fx_arena_printf(&session->arena, "%.*s.progress", stem, last),
               *aside = fx_arena_printf(&session->arena, "%.*s.progress-old", stem, last);
    if (!path || !aside)
        return fx_out_of_memory(err);
    if (rename(path, aside) != 0 && errno != ENOENT)
        return fx_fail_errno(err, FX_ERR_IO, "cannot rename '%s'", path);
    return FX_OK;
}

/* As in "@4.2", which no later round takes over. */
static fx_label kept_name(const fx_history *history, const fx_model *model, const char *label)
{
    const fx_round *kept = fx_history_find_labelled(history, model->round, label);
    size_t run = 0;
    for (const fx_round *each = history->rounds; kept && each <= kept; each++)
        run += each->round == kept->round;
    return fx_label_printf("@%d.%zu", model->round, run);
}

static fx_status say_what_is_next(cli_session *session, const state_files *state,
                                  const char *init_path, const fx_model *init, fx_error *err)
{
    const fx_node *rounds = fx_plan_setting(&session->plan, "aggregator", "rounds_to_train");
    bool is_over = fx_node_is_number(rounds) && init->round >= rounds->number;
    if (is_over)
        cli_log(CLI_WARNING,
                "rounds_to_train is %s, so the aggregator will quit at once; raise it above %d",
                rounds->text, init->round);
    if (cli_is_quiet())
        return FX_OK;
    FX_TRY(cli_open_history(session, err));
    const char *from = cli_value(&session->args, &opt_from);
    cli_styled(stdout, CLI_GREEN, "Wrote");
    printf(" %s (%s) from %s, with no value changed\n", cli_safe(init_path),
           fx_packing_name(fx_packing_of(init)).text, cli_safe(from ? from : "last"));
    if (state->init)
        cli_paragraph("The old init model is kept as %s.",
                      kept_name(&session->history, state->init, "init").text);
    bool keeps_rounds = fx_plan_has_fx_classes(&session->plan);
    if (state->best && keeps_rounds)
        cli_paragraph("The best model is kept as %s.",
                      kept_name(&session->history, state->best, "best").text);
    else if (state->best)
        cli_paragraph("The best model is kept as %s. OpenFL forgets its best score, and will "
                      "replace %s after the first round, even with a worse model.",
                      kept_name(&session->history, state->best, "best").text, state->best->path);
    if (!is_over)
        cli_paragraph(
            "Start the aggregator and the collaborators again, and they will begin with "
            "round %d.%s",
            init->round,
            keeps_rounds
                ? ""
                : FX_HINT(" Run '%s history watch' beside them to keep each round.", fx_program()));
    return FX_OK;
}

static fx_status run(cli_session *session, fx_error *err)
{
    const char *init_path;
    state_files state = {0};
    fx_model *source;
    const fx_model *init;
    FX_TRY(cli_refuse_passphrase(session, err));
    FX_TRY(cli_state_path(session, "init", &init_path, err));
    FX_TRY(cli_build_plan_pipeline(session, err));
    if (session->planned.custom)
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "copy the init and best files away, and then copy last over init",
            "'%s' names the custom pipeline '%s', so fx cannot read its models exactly",
            session->plan.source->path, session->planned.custom);
    FX_TRY(open_init(session, init_path, &state.init, err));
    FX_TRY(open_source(session, &state, &source, err));
    state.best = open_if_whole(session, "best");

    double round = default_round(source, &state);
    FX_TRY(cli_integer(&session->args, &opt_round, 0, INT32_MAX, &round, err));
    const char *folder = fx_path_parent(&session->arena, init_path);
    FX_TRY(folder ? fx_path_make_folder(folder, err) : fx_out_of_memory(err));
    FX_TRY(cli_make_exact_init(session, source, (int32_t)round, init_path, &init, err));
    FX_TRY(keep(session, state.init, "init", err));
    FX_TRY(keep(session, state.best, "best", err));
    FX_TRY(keep(session, state.last, NULL, err));
    fx_status st =
        cli_copy_input(&init->input, init_path, (fx_outfile_options){.replace = true}, err);
    FX_TRY(fx_wrap(err, st, "cannot save '%s'", init_path));
    FX_TRY(set_progress_aside(session, err));
    return say_what_is_next(session, &state, init_path, init, err);
}

const cli_command cmd_workspace_resume = {
    .group = "workspace",
    .verb = "resume",
    .usage = "[--from MODEL] [--round N]",
    .summary = "make the last model the next start",
    .description = "Keeps the init, best and last models in the history, and then makes last the "
                   "init file, with no change to any value. Stop the aggregator first.",
    .examples = "fx workspace resume\n"
                "fx workspace resume --from @4\n",
    .options =
        (const cli_option *const[]){&opt_from, &opt_round, &opt_base, &opt_plan, &opt_select, NULL},
    .run = run,
};
