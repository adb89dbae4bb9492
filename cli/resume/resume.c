/* `fx workspace resume`. OpenFL's file of round N holds the model that round N began with, and an
 * aggregator begins with the init file's round. So a model keeps its round, which is run again. */
#include "cli/resume/resume.h"

#include "cli/history/add.h"
#include "cli/input/checkpoint.h"
#include "cli/input/history.h"
#include "cli/input/input.h"
#include "cli/output/target.h"
#include "cli/resume/aside.h"
#include "cli/resume/exact_init.h"
#include "cli/session/command.h"
#include "core/base/path.h"
#include "core/measure/fingerprint.h"

static const cli_option opt_from = {"from", 0, "MODEL",
                                    .help = "the model to go on from (default: the newest)"};
static const cli_option opt_round = {
    "round", 0, "N", .help = "the round to go on with (default: the model's, or else last's)"};

/* Each is NULL if there is none to keep. */
typedef struct {
    fx_model *init, *best, *last, *database;
} state_files;

typedef struct {
    const char *from; /* NULL for the newest model. */
    state_files state;
    const char *init_path, *database_aside;
    const fx_model *init;   /* The new one. */
    const fx_model *latest; /* The source, if it was named as its round's latest run. */
} restart;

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
    fx_error ignored;
    bool is_whole = cli_state_path(session, state_name, &path, &ignored) == FX_OK &&
                    fx_path_exists(path) &&
                    cli_open_checkpoint(session, path, &model, &ignored) == FX_OK &&
                    cli_check_whole(session, model, &(bool){false}, &ignored) == FX_OK;
    return is_whole ? model : NULL;
}

static fx_status offer_another(fx_status st, fx_error *err)
{
    fx_hint first = fx_hint_printf("%s%s", err->hint, err->hint[0] ? "; or " : "");
    fx_error_hint(err, "%s'%s workspace resume --from last' goes on without the database",
                  first.text, fx_program());
    return st;
}

static fx_status open_last(cli_session *session, fx_model **last, fx_error *err)
{
    const char *path;
    FX_TRY(cli_state_path(session, "last", &path, err));
    fx_status st = cli_open_checkpoint(session, path, last, err);
    if (st == FX_OK)
        st = cli_check_whole(session, *last, &(bool){false}, err);
    if (st != FX_OK)
        fx_error_hint(err, "name another model with --from, such as best or a round's @N");
    return st;
}

static fx_status open_newest(cli_session *session, state_files *state, fx_model **newest,
                             fx_error *err)
{
    fx_status st = cli_open_database(session, &state->database, err);
    if (st != FX_OK)
        return offer_another(st, err);
    if (state->database)
        state->last = open_if_whole(session, "last");
    else
        FX_TRY(open_last(session, &state->last, err));
    bool is_last = !state->database || (state->last && state->last->round > state->database->round);
    const fx_model *model = *newest = is_last ? state->last : state->database, *init = state->init;
    if (init && model->round < init->round)
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 FX_HINT("'%s workspace resume --from %s' goes back to it",
                                         fx_program(), is_last ? "last" : model->path),
                                 "'%s' is at round %d, behind '%s' at round %d", model->path,
                                 model->round, init->path, init->round);
    return cli_check_against_plan(session, model, err);
}

static fx_status open_named(cli_session *session, const char *name, state_files *state,
                            fx_model **source, fx_error *err)
{
    fx_error problem = {0};
    FX_TRY(cli_open_model(session, name, source, err));
    FX_TRY(cli_check_whole(session, *source, &(bool){false}, err));
    state->last = open_if_whole(session, "last");
    if (cli_open_database(session, &state->database, &problem) != FX_OK)
        cli_log(CLI_WARNING, "the database's newest round is not added to the history: %s",
                problem.message);
    return FX_OK;
}

static int32_t default_round(const fx_model *source, const state_files *state)
{
    const fx_model *dated[] = {source, state->database, state->last, state->init};
    for (size_t i = 0; i < FX_COUNT(dated); i++)
        if (dated[i] && dated[i]->has_round)
            return dated[i]->round;
    return 0;
}

static fx_status store(cli_session *session, fx_new_round request, fx_error *err)
{
    const fx_model *model = request.model;
    request.round = model->round;
    session->lineage = (fx_lineage){0}; /* It does not follow the other inputs. */
    fx_status st = cli_unlock(session, model, err);
    if (st == FX_OK)
        st = cli_add_round(session, request, err);
    if (st == FX_ERR_DATA && !err->hint[0])
        fx_error_hint(err, "move it away to resume without it");
    return fx_wrap(err, st, "cannot keep '%s'", model->path);
}

static fx_status differs(cli_session *session, const fx_model *a, const fx_model *b, bool *differ,
                         fx_error *err)
{
    fx_fingerprint first, second;
    FX_TRY(cli_unlock(session, a, err));
    FX_TRY(fx_model_fingerprint(a, &first, &session->ctx, err));
    FX_TRY(fx_model_fingerprint(b, &second, &session->ctx, err));
    *differ = !fx_streq(fx_fingerprint_label(&first).text, fx_fingerprint_label(&second).text);
    return FX_OK;
}

/* "@4" must mean the same model if the command is run again. So before another of that round is
 * stored, the source becomes the round's result, and the other gets a label. */
static fx_status keep(cli_session *session, const restart *r, const fx_model *model,
                      const char *label, fx_error *err)
{
    if (!model)
        return FX_OK;
    bool is_rival = false;
    if (r->latest && r->latest->round == model->round)
        FX_TRY(differs(session, model, r->latest, &is_rival, err));
    if (is_rival) {
        FX_TRY(store(session, (fx_new_round){.model = r->latest, .must_be_latest = true}, err));
        label = label ? label : "last";
    }
    return store(session, (fx_new_round){.model = model, .label = label}, err);
}

/* It may be a whole model of other shapes, or one that another program can still read. */
static fx_status keep_unfit(cli_session *session, const fx_model *model, const char *state_name,
                            fx_error *err)
{
    const char *path, *copy;
    if (model || cli_state_path(session, state_name, &path, &(fx_error){0}) != FX_OK ||
        !fx_path_is_file(path))
        return FX_OK;
    fx_status st = cli_copy_aside(path, &copy, &session->arena, err);
    if (st == FX_OK)
        cli_log(CLI_WARNING, "'%s' is not a whole model of this run; a copy is kept as '%s'", path,
                copy);
    return fx_wrap(err, st, "cannot keep '%s'", path);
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

static bool warn_if_over(const fx_plan *plan, const fx_model *init)
{
    const fx_node *rounds = fx_plan_setting(plan, "aggregator", "rounds_to_train");
    bool is_over = fx_node_is_number(rounds) && init->round >= rounds->number;
    if (is_over)
        cli_log(CLI_WARNING,
                "rounds_to_train is %s, so the aggregator will quit at once; raise it above %d",
                rounds->text, init->round);
    return is_over;
}

/* Hands each sentence to `say`. */
static fx_status say_what_is_kept(cli_session *session, const restart *r,
                                  void (*say)(const char *sentence), fx_error *err)
{
    const state_files *state = &r->state;
    fx_line sentence = {""};
    FX_TRY(cli_open_history(session, err));
    if (state->init)
        say(fx_label_printf("The old init model is kept as %s.",
                            kept_name(&session->history, state->init, "init").text)
                .text);
    if (state->best)
        fx_line_add(&sentence, "", "The best model is kept as %s.",
                    kept_name(&session->history, state->best, "best").text);
    if (state->best && !fx_plan_has_fx_classes(&session->plan))
        fx_line_add(&sentence, " ",
                    "OpenFL forgets its best score, and will replace %s after the first round, "
                    "even with a worse model.",
                    state->best->path);
    if (state->best)
        say(sentence.text);
    return FX_OK;
}

static void print_sentence(const char *sentence)
{
    cli_paragraph("%s", sentence);
}

static void log_sentence(const char *sentence)
{
    cli_log(CLI_INFO, "%s", sentence);
}

static fx_status say_what_is_next(cli_session *session, const restart *r, fx_error *err)
{
    bool is_over = warn_if_over(&session->plan, r->init);
    if (cli_is_quiet())
        return FX_OK;
    cli_styled(stdout, CLI_GREEN, "Wrote");
    printf(" %s (%s) from %s, with no value changed\n", cli_safe(r->init_path),
           fx_packing_name(fx_packing_of(r->init)).text, cli_safe(r->from));
    if (r->database_aside)
        cli_paragraph("OpenFL's database is set aside as %s.", r->database_aside);
    FX_TRY(say_what_is_kept(session, r, print_sentence, err));
    if (!is_over)
        cli_paragraph(
            "Start the aggregator and the collaborators again, and they will begin with "
            "round %d.%s",
            r->init->round,
            fx_plan_has_fx_classes(&session->plan)
                ? ""
                : FX_HINT(" Run '%s history watch' beside them to keep each round.", fx_program()));
    return FX_OK;
}

/* The aggregator's memory widens a lone float32, such as a counter, and then adds to it. One of
 * OpenFL's pipelines narrows it again on its way to the sites, so that is no change to the run. */
static fx_status narrow_scalars(cli_session *session, fx_model **source, fx_error *err)
{
    const fx_pipeline *planned = &session->planned.pipeline;
    if (!fx_streq((*source)->format, fx_format_tensor_db.name) ||
        (planned->count && planned->steps[0].stage->codec))
        return FX_OK;
    FX_TRY(cli_view(session, *source, source, err));
    for (fx_tensor *t = (*source)->tensors; t < (*source)->tensors + (*source)->count; t++)
        if (t->rank == 0 && t->dtype == FX_F64)
            t->dtype = FX_F32;
    return fx_model_index_names(*source, err);
}

static fx_status open_models(cli_session *session, restart *r, fx_model **source, fx_error *err)
{
    FX_TRY(cli_state_path(session, "init", &r->init_path, err));
    FX_TRY(cli_build_plan_pipeline(session, err));
    if (session->planned.custom)
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            "move any tensor.db away, copy the init and best files away, and then copy last over "
            "init",
            "'%s' names the custom pipeline '%s', so fx cannot read its models exactly",
            session->plan.source->path, session->planned.custom);
    FX_TRY(open_init(session, r->init_path, &r->state.init, err));
    FX_TRY(r->from ? open_named(session, r->from, &r->state, source, err)
                   : open_newest(session, &r->state, source, err));
    if (r->from && cli_names_round(r->from) && !strchr(r->from, '.'))
        r->latest = *source;
    if (!r->from)
        r->from = *source == r->state.last ? "last" : (*source)->path;
    FX_TRY(cli_unlock(session, *source, err));
    r->state.best = open_if_whole(session, "best");
    return narrow_scalars(session, source, err);
}

static fx_status copy_model(const fx_model *model, const char *path, fx_error *err)
{
    fx_status st = cli_copy_input(&model->input, path, (fx_outfile_options){.replace = true}, err);
    return fx_wrap(err, st, "cannot save '%s'", path);
}

/* fx's aggregator goes on from last unless the init file has changed, and going back to one model
 * twice does not change it. Any class but OpenFL's may derive from fx's. */
static fx_status write_start(cli_session *session, const restart *r, fx_error *err)
{
    const char *last, *class = fx_node_text(fx_plan_template(&session->plan, "aggregator"));
    FX_TRY(copy_model(r->init, r->init_path, err));
    if (!class || fx_starts_with(class, "openfl.") ||
        cli_state_path(session, "last", &last, &(fx_error){0}) != FX_OK || !fx_path_exists(last))
        return FX_OK;
    return copy_model(r->init, last, err);
}

/* The database goes last, so a restart after any failure still has the newest model. */
static fx_status resume(cli_session *session, restart *r, fx_error *err)
{
    fx_model *source;
    FX_TRY(open_models(session, r, &source, err));
    double round = default_round(source, &r->state);
    FX_TRY(cli_integer(&session->args, &opt_round, 0, INT32_MAX, &round, err));
    const char *folder = fx_path_parent(&session->arena, r->init_path);
    FX_TRY(folder ? fx_path_make_folder(folder, err) : fx_out_of_memory(err));
    FX_TRY(cli_make_exact_init(session, source, (int32_t)round, r->init_path, &r->init, err));
    FX_TRY(keep(session, r, r->state.init, "init", err));
    FX_TRY(keep(session, r, r->state.best, "best", err));
    FX_TRY(keep(session, r, r->state.last, NULL, err));
    FX_TRY(keep(session, r, r->state.database, NULL, err));
    FX_TRY(keep_unfit(session, r->state.best, "best", err));
    FX_TRY(keep_unfit(session, r->state.last, "last", err));
    FX_TRY(write_start(session, r, err));
    return cli_set_database_aside(session, &r->database_aside, err);
}

static bool has_other_init(const fx_plan *plan, const fx_plan *edited)
{
    const fx_node *old = fx_plan_state_setting(plan, "init"),
                  *new = fx_plan_state_setting(edited, "init");
    return !old || !new || !fx_streq(old->text, new->text);
}

fx_status cli_carry_run_over(cli_session *session, fx_plan *edited, const char *edited_hash,
                             fx_error *err)
{
    const char *path;
    fx_tensor_db_summary database;
    restart r = {0};
    FX_TRY(cli_find_database(session, &path, err));
    if (!path)
        return FX_OK;
    fx_status st = fx_tensor_db_summarize(path, &database, err);
    if (st != FX_OK)
        return offer_another(st, err);
    if (fx_database_is_for(&database, edited_hash)) /* The edit undoes an earlier one. */
        return FX_OK;
    FX_TRY(cli_check_stopped(session, err));
    if (database.round < 0 || has_other_init(&session->plan, edited)) {
        FX_TRY(cli_set_database_aside(session, &r.database_aside, err));
        cli_log(CLI_INFO, "a restart will begin from the init file; '%s' is set aside as '%s'",
                path, r.database_aside);
        return FX_OK;
    }
    session->is_silent = true;
    FX_TRY(resume(session, &r, err));
    cli_log(CLI_INFO,
            "a restart will begin with round %d, which is now in '%s'; '%s' is set aside as '%s'",
            r.init->round, r.init_path, path, r.database_aside);
    warn_if_over(edited, r.init);
    return say_what_is_kept(session, &r, log_sentence, err);
}

static fx_status run(cli_session *session, fx_error *err)
{
    restart r = {.from = cli_value(&session->args, &opt_from)};
    FX_TRY(cli_refuse_passphrase(session, err));
    FX_TRY(cli_read_plan_if_any(session, err));
    FX_TRY(cli_check_stopped(session, err));
    FX_TRY(resume(session, &r, err));
    return say_what_is_next(session, &r, err);
}

const cli_command cmd_workspace_resume = {
    .group = "workspace",
    .verb = "resume",
    .usage = "[--from MODEL] [--round N]",
    .summary = "make the newest model the next start",
    .description = "Keeps the init, best and last models in the history, makes the newest "
                   "model the init file, with no change to any value, and sets OpenFL's tensor.db "
                   "aside. Stop the aggregator first.",
    .examples = "fx workspace resume\n"
                "fx workspace resume --from @4\n",
    .options =
        (const cli_option *const[]){&opt_from, &opt_round, &opt_base, &opt_plan, &opt_select, NULL},
    .run = run,
};
