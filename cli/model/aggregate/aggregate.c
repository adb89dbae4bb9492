/* `fx model aggregate`. */
#include <inttypes.h>
#include <sys/resource.h>

#include "cli/input/input.h"
#include "cli/model/aggregate/adapter_output.h"
#include "cli/model/aggregate/differences.h"
#include "cli/model/aggregate/site_table.h"
#include "cli/model/aggregate/template.h"
#include "cli/output/companion.h"
#include "cli/output/destination.h"
#include "cli/output/editing.h"
#include "cli/output/summary.h"
#include "cli/output/target.h"
#include "cli/session/command.h"
#include "core/base/path.h"
#include "core/model/view.h"
#include "pipelines/pbuf/unpack.h"
#include "pipelines/rounds/masks/sum.h"
#include "pipelines/rounds/round.h"

static const cli_option opt_output = {"output", 'o', "OUT",
                                      .help = "where to write; the extension names the format"};
static const cli_option opt_dry_run = {"dry-run", .help = "show the sites, and write nothing"};
static const cli_option opt_state = {"state", 0, "FILE",
                                     .help = "keeps the optimizer's moments from round to round"};
static const cli_option opt_weights = {
    "weights", 'w', "W1,W2,...", .help = "each site's weight, such as its samples (default: 1)"};
static const cli_option opt_method = {
    "method", 0, "METHOD", "%s", .choice_at = fx_method_name, .default_choice = "weighted-average"};
static const cli_option opt_optimizer = {"optimizer", 0, "NAME", "step from --base with %s",
                                         .choice_at = fx_optimizer_name};
static const cli_option opt_role = {"role", 0, "GLOB=ROLE",
                                    "weight, statistic, counter or opaque; may be repeated",
                                    .repeats = true};
static const cli_option opt_like = {"like", 0, "REF",
                                    .help = "give every site the names of this model"};
static const cli_option opt_next_round = {
    "round", 0, "N", .help = "the round number to store (default: the base's plus one)"};

static const cli_option opt_trim = {"trim", 0, "SHARE", .setting = "trim"};
static const cli_option opt_clip = {"clip", 0, "NORM", .setting = "clip"};
static const cli_option opt_updates = {"updates", .setting = "updates"};
static const cli_option opt_partial = {"partial", .setting = "partial"};
static const cli_option opt_bad_sites = {"bad-sites", 0, "WHAT", .choices = "refuse skip keep",
                                         .setting = "bad_sites"};
static const cli_option opt_rank = {"rank", 0, "R", .setting = "rank"};
static const cli_option opt_nesterov = {"nesterov", .setting = "nesterov"};
static const cli_option opt_server_lr = {"server-lr", 0, "X", .setting = "learning_rate"};
static const cli_option opt_momentum = {"momentum", 0, "X", .setting = "momentum"};
static const cli_option opt_beta1 = {"beta1", 0, "X", .setting = "beta1"};
static const cli_option opt_beta2 = {"beta2", 0, "X", .setting = "beta2"};
static const cli_option opt_tau = {"tau", 0, "X", .setting = "tau"};

typedef struct {
    cli_session *session;
    fx_round_request request;
    fx_report report;
    cli_output output;
    cli_companion state;
} averaging;

static fx_status parse_weights(cli_session *session, fx_round_request *request, fx_error *err)
{
    cli_list sites = session->args.operands;
    char *rest = fx_arena_strdup(&session->arena, cli_value(&session->args, &opt_weights));
    double *weights = FX_NEW(&session->arena, double, sites.count);
    if (!rest || !weights)
        return fx_out_of_memory(err);
    size_t count = 1;
    for (const char *comma = rest; (comma = strchr(comma, ',')); comma++)
        count++;
    if (count != sites.count)
        return fx_fail_with_hint(err, FX_ERR_USAGE, "give one weight for each, in their order",
                                 "--weights has %zu weight%s, for %zu model%s", count,
                                 fx_plural(count), sites.count, fx_plural(sites.count));
    for (size_t i = 0; rest; i++) {
        const char *text = strsep(&rest, ",");
        if (!fx_parse_number(text + strspn(text, " "), &weights[i]))
            return fx_fail(err, FX_ERR_USAGE, "the weight of '%s' must be a number, not '%s'",
                           sites.items[i], text);
    }
    request->weights = weights;
    return FX_OK;
}

static fx_status parse_strategy(const cli_args *args, fx_strategy *strategy, fx_error *err)
{
    FX_TRY(fx_strategy_choose_method(strategy, cli_value(args, &opt_method), err));
    if (cli_has(args, &opt_optimizer))
        FX_TRY(fx_strategy_choose_optimizer(strategy, cli_value(args, &opt_optimizer), err));
    for (size_t i = 0; i < args->given_count; i++) {
        const cli_option *option = args->given[i].option;
        if (option->setting)
            FX_TRY(fx_strategy_set(strategy, option->setting,
                                   option->value ? cli_value(args, option) : "true", option->name,
                                   err));
    }
    const char *dtype = cli_value(args, &opt_dtype);
    FX_TRY(fx_strategy_choose_dtype(strategy, dtype, err));
    /* Only the template knows which floats are to become integers, so it does the narrowing. */
    if (dtype && cli_has(args, &opt_into) && fx_dtype_size(strategy->dtype) < sizeof(float))
        strategy->dtype = FX_F32;
    return FX_OK;
}

/* Fills in what the options say, and opens no file. */
static fx_status parse_request(cli_session *session, fx_round_request *request, fx_error *err)
{
    const cli_args *args = &session->args;
    double number = 0;
    FX_TRY(cli_integer(args, &opt_next_round, 0, INT32_MAX, &number, err));
    request->count = args->operands.count;
    request->has_number = cli_has(args, &opt_next_round);
    request->number = (int32_t)number;
    request->counts_from_base = true;
    request->roles = cli_values(args, &opt_role).items;
    request->role_count = cli_values(args, &opt_role).count;
    if (cli_has(args, &opt_weights))
        FX_TRY(parse_weights(session, request, err));
    return parse_strategy(args, &request->strategy, err);
}

/* Every site's file stays open, and the usual soft limit is 1,024. */
static void allow_many_files(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* An upload has no names of its own to edit, and binds the base as it is. */
static fx_status check_no_editing(const cli_args *args, fx_error *err)
{
    const cli_option *const editing[] = {CLI_EDITING_OPTIONS};
    for (size_t i = 0; i < FX_COUNT(editing); i++)
        if (editing[i] != &opt_dtype && cli_has(args, editing[i]))
            return fx_fail_with_hint(err, FX_ERR_USAGE,
                                     FX_HINT("edit the result with '%s model save'", fx_program()),
                                     "--%s cannot apply to masked uploads", editing[i]->name);
    return FX_OK;
}

/* The sites and the base are views, with the editing options applied. */
static fx_status open_sites(cli_session *session, fx_round_request *request, fx_error *err)
{
    fx_model **views = FX_NEW(&session->arena, fx_model *, request->count + 1);
    if (!views)
        return fx_out_of_memory(err);
    allow_many_files();
    for (size_t i = 0; i < request->count; i++) {
        fx_model *site;
        FX_TRY(cli_open_as(session, session->args.operands.items[i],
                           (fx_read_options){.partial = true, .takes_uploads = true}, &site, err));
        FX_TRY(cli_unlock(session, site, err));
        FX_TRY(cli_view(session, site, &views[i], err));
    }
    const fx_model *base;
    FX_TRY(cli_starting_model(session, &base, err));
    if (base) {
        FX_TRY(cli_unlock(session, base, err)); /* Its values may reach the output. */
        FX_TRY(cli_view(session, base, &views[request->count], err));
        views[request->count]->omission_count = 0; /* It needs only what the sites have. */
    }
    for (size_t i = 0; i < request->count; i++)
        FX_TRY(cli_admit_upload(session, views[i], err));
    request->sites = (const fx_model *const *)views;
    request->base = views[request->count];
    if (fx_round_is_masked(request))
        FX_TRY(check_no_editing(&session->args, err));
    return cli_select_tensors(session, views, request->count + (base != NULL), err);
}

/* What the globs leave out comes from the template or, without one, from the base. */
static fx_status open_references(averaging *a, fx_error *err)
{
    cli_session *session = a->session;
    fx_round_request *request = &a->request;
    const fx_model *template = a->output.template;
    fx_model *model = NULL;
    if (cli_has(&session->args, &opt_like))
        FX_TRY(cli_open_reference(session, cli_value(&session->args, &opt_like), &model, err));
    request->like = model;
    if (!request->base || template) {
        bool wants_more = template && (fx_round_is_masked(request) ||
                                       template->count > request->sites[0]->count ||
                                       cli_has(&session->args, &opt_partial));
        request->rest = wants_more ? request->base : NULL;
        return FX_OK;
    }
    FX_TRY(cli_view(session, fx_view_base(request->base), &model, err));
    model->omission_count = 0;
    request->rest = model;
    return cli_rename_tensors(session, model, err);
}

static bool is_plain_float32(const fx_model *site)
{
    const fx_packing *packing = fx_packing_of(fx_view_base(site));
    if (packing && (packing->mixed || packing->recipe.pipeline.steps[0].stage != &fx_stage_none))
        return false;
    for (size_t i = 0; i < site->count; i++)
        if (site->tensors[i].dtype != FX_F32 && site->tensors[i].role != FX_ROLE_COUNTER)
            return false;
    return true;
}

/* The default is what stock OpenFL reads, which may be far from what the sites sent. */
static void warn_of_default_pipeline(const fx_round_request *of, const cli_output *output)
{
    for (size_t i = 0; i < of->count; i++) {
        if (is_plain_float32(of->sites[i]))
            continue;
        cli_log(CLI_WARNING,
                "there is no plan, so '%s' has the pipeline 'none': unlike '%s' it is plain "
                "float32, with no compression or checksum; --pipeline zstd adds both, and keeps "
                "integers and float64",
                output->path, of->sites[i]->path);
        return;
    }
}

static void print_step(const averaging *a)
{
    const fx_strategy *strategy = &a->request.strategy;
    printf("Optimizer: %s at a rate of %s", strategy->optimizer->name,
           fx_format_number(strategy->optimizer_settings[FX_RATE]).text);
    if (a->state.path)
        printf(", step %" PRIu32 "%s, kept in %s", a->report.step,
               a->report.is_repeat ? " again" : "", cli_safe(a->state.path));
    putchar('\n');
}

/* `model` and `output` are NULL in a dry run. */
static fx_status print_result(const averaging *a, const fx_model *model, const cli_output *output,
                              fx_error *err)
{
    bool is_masked = fx_round_is_masked(&a->request);
    size_t count = a->request.count - a->report.skipped;
    if (!cli_has(&a->session->args, &opt_json)) {
        if (output && !cli_wants_summary(output))
            return FX_OK;
        if (output)
            cli_print_summary(model, output);
        if (output && a->request.strategy.optimizer)
            print_step(a);
        cli_print_adapters(&a->report.adapters, output);
        if (is_masked) {
            printf("Total weight: %s, from %zu masked uploads\n",
                   fx_format_number(a->report.total_weight).text, count);
            return FX_OK;
        }
        printf("Total weight: %s, from %zu model%s\n\n",
               fx_format_number(a->report.total_weight).text, count, fx_plural(count));
        /* The output is there by now, so a failure here must not say otherwise. */
        fx_status st = cli_sites_print(&a->report, err);
        if (st != FX_OK && output)
            cli_log(CLI_WARNING, "cannot show the table of sites: %s", err->message);
        return output ? FX_OK : st;
    }
    cli_json json = cli_json_object();
    cli_json_string(&json, "path", output ? output->path : NULL);
    cli_json_count(&json, "size", output ? output->size : 0);
    cli_json_integer(&json, "round", output ? output->round : a->report.round);
    cli_json_count(&json, "models", count);
    cli_json_number(&json, "total_weight", a->report.total_weight);
    if (a->report.adapters.rank) {
        cli_json_count(&json, "lora_rank", a->report.adapters.rank);
        cli_json_number(&json, "lora_lost", a->report.adapters.lost);
    }
    cli_sites_json(is_masked ? &(fx_report){.sites = a->report.sites} : &a->report, &json);
    return cli_json_print(&json, err);
}

static fx_status choose_output(cli_session *session, cli_output *output, fx_error *err)
{
    const cli_args *args = &session->args;
    if (cli_has(args, &opt_dry_run)) /* A key in the SPEC may open the sites. */
        return cli_has(args, &opt_pipeline) ? cli_choose_pipeline(session, output, err) : FX_OK;
    if (!output->path)
        return fx_fail(err, FX_ERR_USAGE, "--output OUT is required");
    FX_TRY(cli_choose_destination(session, output, err));
    if (cli_has(args, &opt_pipeline) && !output->format)
        output->format = &fx_format_pbuf;
    if (cli_has(args, &opt_pipeline) && output->format != &fx_format_pbuf)
        return fx_fail_with_hint(err, FX_ERR_USAGE, "end the name in .pbuf",
                                 "--pipeline is for a proto, and '%s' is %s", output->path,
                                 output->format->name);
    FX_TRY(cli_check_room_for_json(session, output, err));
    return cli_choose_pipeline(session, output, err);
}

static fx_status conclude(void *round, fx_error *err)
{
    return fx_round_conclude(round, err);
}

static fx_status write_result(averaging *a, fx_open_round *round, const fx_model *model,
                              fx_error *err)
{
    fx_state_record step;
    if (!cli_has(&a->session->args, &opt_residual))
        return cli_write_prepared(a->session, model, &a->output, err);
    FX_TRY(fx_round_identify(round, &step, err));
    return cli_write_with_residual(a->session, model, step, &a->output, err);
}

static void note_exact_form(const cli_session *session, const cli_output *output)
{
    if (output->format == &fx_format_pbuf && fx_pipeline_is_lossy(&output->asked) &&
        !fx_pipeline_is_lossy(&output->pipeline) && !fx_plan_has_fx_classes(&session->plan))
        cli_log(CLI_WARNING,
                "'%s' is exact, since the plan's '%s' would bury the update; if OpenFL is to read "
                "it, run it through '%s model pack'",
                output->path, fx_pipeline_name(&output->asked).text, fx_program());
}

static fx_status store(void *user, fx_open_round *round, fx_model *model, const fx_state *state,
                       fx_error *err)
{
    averaging *a = user;
    cli_session *session = a->session;
    cli_output *output = &a->output;
    fx_status st = state ? fx_state_write(state, &a->state.target, &session->ctx, err) : FX_OK;
    if (st != FX_OK)
        return st == FX_ERR_IO ? fx_wrap(err, st, "cannot write '%s'", a->state.path) : st;
    FX_TRY(cli_check_adapter_template(&a->report.adapters, model, output, err));
    FX_TRY(cli_complete_from_template(session, &model, output, err));
    FX_TRY(cli_fit_template(session, &model, output, err));
    FX_TRY(cli_entry_path(session, model, output, &output->entry_path, err));
    FX_TRY(cli_attach_adapter_config(&a->report.adapters, output, err));
    cli_keep_float64(model, output);
    output->before_commit = conclude;
    output->user = round;
    FX_TRY(write_result(a, round, model, err));

    if (output->template)
        fx_view_report_casts(model, &session->ctx);
    if (!a->report.adapters.config)
        cli_note_dropped(fx_view_base(a->request.sites[0]), output);
    if (output->format == &fx_format_pbuf && !output->from_spec && !session->plan.root &&
        output->pipeline.steps[0].stage == &fx_stage_none)
        warn_of_default_pipeline(&a->request, output);
    note_exact_form(session, output);
    if (fx_round_is_masked(&a->request) &&
        !(output->format == &fx_format_pbuf && cli_holds_metadata(output)))
        cli_log(CLI_WARNING,
                "'%s' has no place for the map, so a masked round from it costs as much as a "
                "first one; a proto with --pipeline zstd keeps the map",
                output->path);
    if (a->request.has_number && !cli_holds_round(output))
        cli_log(CLI_WARNING, "'%s' has no place for --round", output->path);
    FX_TRY(print_result(a, model, output, err));
    return cli_check_unspoiled(output, err);
}

/* Either may be named by its file, its index or its folder. */
static bool replaces(const cli_output *output, const fx_model *base)
{
    return fx_path_same_file(output->path, base->path) ||
           fx_path_same_file(output->entry_path, base->path) ||
           (base->folder && fx_path_same_file(output->path, base->folder));
}

/* The base or the first site stands in for the result, whose names and shapes it has. */
static fx_status prepare_output(averaging *a, fx_error *err)
{
    fx_round_request *request = &a->request;
    fx_model *like;
    FX_TRY(cli_vet_template(a->session, a->output.template, request, err));
    FX_TRY(cli_view(a->session, request->rest ? request->rest : request->sites[0], &like, err));
    FX_TRY(cli_settle_adapter_folder(a->session, like, &a->output, err));
    FX_TRY(cli_settle_format(a->session, like, &a->output, err));
    FX_TRY(cli_cast_floats(&a->session->args, like, err));
    FX_TRY(cli_choose_difference(a->session, request, &a->output, err));
    FX_TRY(cli_prepare_output(a->session, like, &a->output, err));
    request->store = store;
    request->user = a;
    if (!a->state.path)
        return FX_OK;
    a->state.kind = request->strategy.optimizer->name;
    request->state = &a->state.last;
    request->replaces_base = request->base && replaces(&a->output, fx_view_base(request->base));
    return cli_companion_open(&a->state, a->session, &a->output, err);
}

/* The table is shown even if the sites in it are refused. */
static fx_status dry_run(averaging *a, fx_error *err)
{
    fx_status st = fx_round_run(&a->request, &a->report, &a->session->ctx, err);
    if (a->report.sites)
        FX_TRY(print_result(a, NULL, NULL, err));
    return st;
}

static fx_status run_round(averaging *a, fx_error *err)
{
    cli_session *session = a->session;
    FX_TRY(parse_request(session, &a->request, err));
    if (a->state.path && !a->request.strategy.optimizer)
        return fx_fail_with_hint(err, FX_ERR_USAGE, "choose one with --optimizer",
                                 "--state is for an optimizer");
    const char *residual = cli_value(&session->args, &opt_residual);
    if (a->state.path && residual &&
        (fx_streq(a->state.path, residual) || fx_path_same_file(a->state.path, residual)))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "name a file of its own",
                                 "the residual '%s' is also the state", residual);
    FX_TRY(choose_output(session, &a->output, err));
    FX_TRY(open_sites(session, &a->request, err));
    a->output.has_map = fx_round_is_masked(&a->request);
    FX_TRY(open_references(a, err));
    if (cli_has(&session->args, &opt_dry_run))
        return dry_run(a, err);
    FX_TRY(prepare_output(a, err));
    a->request.stores_for_good =
        !cli_can_be_file(a->output.path) && !fx_path_is_folder(a->output.path);
    a->request.stores_once = a->state.path || residual;
    fx_status st = fx_round_run(&a->request, &a->report, &session->ctx, err);
    if (a->report.refused && (cli_has(&session->args, &opt_json) || cli_wants_summary(&a->output)))
        FX_TRY(print_result(a, NULL, NULL, err));
    return st;
}

static fx_status run(cli_session *session, fx_error *err)
{
    averaging a = {session, .output.path = cli_output_path(&session->args, &opt_output),
                   .output.is_average = true, .state.path = cli_value(&session->args, &opt_state)};
    fx_status st = run_round(&a, err);
    cli_companion_release(&a.state);
    fx_arena_release(&a.report.arena);
    return st;
}

const cli_command cmd_model_aggregate = {
    .group = "model",
    .verb = "aggregate",
    .usage = "MODEL... -o OUT [-w W1,W2,...] [--method METHOD]",
    .summary = "average the models of several sites",
    .description = "One round of federated averaging, from files of any format and pipeline. A "
                   "proto gets the next round number. With --base and a lossy --pipeline it is "
                   "the difference from that base. The total weight is printed, to weigh this "
                   "average by in another.",
    .examples = "fx model aggregate a.pbuf b.pt c.safetensors -w 120,80,300 -o next.pbuf\n"
                "fx model aggregate sites/*.pbuf --method median -o median.safetensors\n"
                "fx model aggregate up/* --base @last --pipeline quantize:bits=1 -o down.pbuf\n",
    .options = (const cli_option *const[]){&opt_output,
                                           &opt_weights,
                                           &opt_method,
                                           &opt_trim,
                                           &opt_clip,
                                           &opt_updates,
                                           &opt_partial,
                                           &opt_like,
                                           &opt_bad_sites,
                                           &opt_rank,
                                           &opt_optimizer,
                                           &opt_server_lr,
                                           &opt_momentum,
                                           &opt_nesterov,
                                           &opt_beta1,
                                           &opt_beta2,
                                           &opt_tau,
                                           &opt_state,
                                           &opt_role,
                                           &opt_plan,
                                           &opt_pipeline,
                                           &opt_residual,
                                           &opt_recipient,
                                           &opt_next_round,
                                           CLI_DESTINATION_OPTIONS,
                                           &opt_base,
                                           &opt_select,
                                           CLI_EDITING_OPTIONS,
                                           &opt_strict,
                                           &opt_dry_run,
                                           &opt_force,
                                           &opt_json,
                                           NULL},
    .min_operands = 1,
    .max_operands = CLI_ANY,
    .run = run,
};
