/* `fx model aggregate`. */
#include <math.h>
#include <sys/resource.h>

#include "cli/command.h"
#include "cli/model/aggregate/caveats.h"
#include "cli/model/aggregate/server_step.h"
#include "cli/model/aggregate/site_table.h"
#include "cli/model/bases.h"
#include "cli/model/destination.h"
#include "cli/model/editing.h"
#include "core/aggregate/method.h"
#include "core/model/view.h"
#include "pipelines/pbuf/unpack.h"

static const double default_trim = 0.2;

static const char *method_name(size_t index)
{
    return fx_methods[index].name;
}

static const cli_option opt_output = {"output", 'o', "OUT",
                                      .help = "where to write; the extension names the format"};
static const cli_option opt_dry_run = {"dry-run", .help = "show the sites, and write nothing"};
static const cli_option opt_weights = {
    "weights", 'w', "W1,W2,...", .help = "each site's weight, such as its samples (default: 1)"};
static const cli_option opt_method = {
    "method", 0, "METHOD", "%s", .choice_at = method_name, .default_choice = "weighted-average"};
static const cli_option opt_trim = {
    "trim", 0, "SHARE", .help = "trimmed-mean: the share of sites cut at each end (default: 0.2)"};
static const cli_option opt_clip = {
    "clip", 0, "NORM", .help = "scale each site's update from --base down to this norm"};
static const cli_option opt_round = {
    "round", 0, "N", .help = "the round number to store (default: the sites', plus one)"};

static fx_status parse_weights(cli_session *session, double *weights, double *total, fx_error *err)
{
    const char *given = cli_value(&session->args, &opt_weights);
    cli_list sites = session->args.operands;
    char *rest = fx_arena_strdup(&session->arena, given ? given : "");
    if (!rest)
        return fx_out_of_memory(err);
    size_t count = 1;
    for (const char *comma = rest; (comma = strchr(comma, ',')); comma++)
        count++;
    if (given && count != sites.count)
        return fx_fail_with_hint(err, FX_ERR_USAGE, "give one weight for each, in their order",
                                 "--weights has %zu weight%s, for %zu model%s", count,
                                 fx_plural(count), sites.count, fx_plural(sites.count));
    *total = 0;
    for (size_t i = 0; i < sites.count; i++) {
        const char *text = given ? strsep(&rest, ",") : "1";
        if (!fx_parse_number(text + strspn(text, " "), &weights[i]) || weights[i] < 0)
            return fx_fail_with_hint(err, FX_ERR_USAGE, "a weight is a number, and not negative",
                                     "the weight of '%s' cannot be '%s'", sites.items[i], text);
        *total += weights[i];
    }
    if (!isnormal(*total))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "give each site's number of samples",
                                 "the weights add up to %g", *total);
    return FX_OK;
}

static fx_status refuse_trim(fx_error *err)
{
    fx_line takers = {""};
    for (const fx_named_method *row = fx_methods; row->name; row++)
        if (row->method->takes_trim)
            fx_line_add(&takers, " or ", "%s", row->name);
    return fx_fail(err, FX_ERR_USAGE, "--trim is for --method %s", takers.text);
}

static fx_status parse_method(const cli_args *args, fx_aggregation *of, fx_error *err)
{
    size_t row = 0;
    double trim = default_trim;
    FX_TRY(cli_choice(args, &opt_method, &row, err));
    of->method = fx_methods[row].method;
    FX_TRY(cli_number(args, &opt_trim, -INFINITY, INFINITY, &trim, err));
    if (cli_has(args, &opt_trim) && !of->method->takes_trim)
        return refuse_trim(err);
    if (trim < 0 || trim >= 0.5)
        return fx_fail(err, FX_ERR_USAGE, "--trim must be at least 0 and under 0.5, not %g", trim);

    of->trimmed = of->method->takes_trim ? (size_t)(trim * (double)of->count) : 0;
    if (of->method->takes_trim && trim > 0 && of->trimmed == 0)
        cli_log(CLI_WARNING,
                "%g of %zu sites is less than one, so nothing is trimmed; raise --trim", trim,
                of->count);
    if (cli_has(args, &opt_weights) && !of->method->uses_weights)
        cli_log(CLI_WARNING, "this method counts every site alike: the weights only add up");
    return FX_OK;
}

static fx_status parse_clip(const cli_args *args, fx_aggregation *of, fx_error *err)
{
    if (!cli_has(args, &opt_clip))
        return FX_OK;
    FX_TRY(cli_number(args, &opt_clip, -INFINITY, INFINITY, &of->clip, err));
    if (of->clip <= 0)
        return fx_fail(err, FX_ERR_USAGE, "--clip must be more than 0, not %g", of->clip);
    if (!cli_has(args, &opt_base))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "give that model with --base",
                                 "--clip needs the model that the round started from");
    return FX_OK;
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

/* The sites and the base are views, with the editing options applied. */
static fx_status open_inputs(cli_session *session, fx_aggregation *of, fx_error *err)
{
    fx_model **views = FX_NEW(&session->arena, fx_model *, of->count + 1);
    if (!views)
        return fx_out_of_memory(err);
    allow_many_files();
    for (size_t i = 0; i < of->count; i++) {
        fx_model *site;
        FX_TRY(cli_open_partial(session, session->args.operands.items[i], &site, err));
        FX_TRY(cli_unlock(session, site, err));
        FX_TRY(cli_view(session, site, &views[i], err));
    }
    const fx_model *base;
    FX_TRY(cli_starting_model(session, &base, err));
    if (base) {
        FX_TRY(cli_unlock(session, base, err)); /* Its values may reach the output. */
        FX_TRY(cli_view(session, base, &views[of->count], err));
        views[of->count]->omission_count = 0; /* It needs only what the sites have. */
    }
    of->sites = (const fx_model *const *)views;
    of->base = views[of->count];
    return cli_select_tensors(session, views, of->count + (base != NULL), err);
}

/* A file without a round counts as round 0. */
static double next_round(const fx_aggregation *of)
{
    const fx_model *oldest = NULL, *newest = NULL;
    for (size_t i = 0; i < of->count; i++) {
        const fx_model *site = of->sites[i];
        if (site->has_round && (!oldest || site->round < oldest->round))
            oldest = site;
        if (site->has_round && (!newest || site->round > newest->round))
            newest = site;
    }
    if (oldest && newest && oldest->round != newest->round)
        cli_log(CLI_WARNING, "the sites are at different rounds: %d in '%s', %d in '%s'",
                oldest->round, oldest->path, newest->round, newest->path);
    return fmin((newest ? newest->round : 0) + 1.0, INT32_MAX);
}

static bool is_plain_float32(const fx_model *site)
{
    const fx_packing *packing = fx_packing_of(fx_view_base(site));
    if (packing && (packing->mixed || packing->recipe.pipeline.steps[0].stage != &fx_stage_none))
        return false;
    for (size_t i = 0; i < site->count; i++)
        if (site->tensors[i].dtype != FX_F32 && !fx_tensor_is_counter(&site->tensors[i]))
            return false;
    return true;
}

/* The default is what stock OpenFL reads, which may be far from what the sites sent. */
static void warn_of_default_pipeline(const fx_aggregation *of, const cli_output *output)
{
    for (size_t i = 0; i < of->count; i++) {
        if (is_plain_float32(of->sites[i]))
            continue;
        cli_log(CLI_WARNING,
                "there is no plan, so '%s' has the pipeline 'none': unlike '%s' it is plain "
                "float32, with no compression or checksum; --pipeline zstd keeps the dtypes and "
                "adds both",
                output->path, of->sites[i]->path);
        return;
    }
}

/* `output` is NULL in a dry run. */
static fx_status print_result(const cli_session *session, const fx_model *model,
                              const cli_output *output, const cli_server_step *step,
                              const cli_sites *sites, double total_weight, fx_error *err)
{
    size_t count = sites->of->count;
    if (!cli_has(&session->args, &opt_json)) {
        if (output && !cli_wants_summary(output))
            return FX_OK;
        if (output) {
            cli_print_summary(session, model, output);
            cli_server_step_print(step);
        }
        printf("Total weight: %s, from %zu model%s\n\n", fx_format_number(total_weight).text, count,
               fx_plural(count));
        /* The output is there by now, so a failure here must not say otherwise. */
        fx_status st = cli_sites_print(sites, err);
        if (st != FX_OK && output)
            cli_log(CLI_WARNING, "cannot show the table of sites: %s", err->message);
        return output ? FX_OK : st;
    }
    cli_json json = {0};
    cli_json_open(&json, NULL, '{');
    cli_json_string(&json, "path", output ? output->path : NULL);
    cli_json_count(&json, "size", output ? output->size : 0);
    cli_json_integer(&json, "round", output ? output->round : model->round);
    cli_json_count(&json, "models", count);
    cli_json_number(&json, "total_weight", total_weight);
    cli_sites_json(sites, &json);
    cli_json_close(&json, '}');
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

typedef struct {
    cli_session *session;
    fx_model *aggregate;
    cli_sites *sites;
} round_to_judge;

/* Writing the aggregate has measured the sites. */
static fx_status judge_round(void *user, fx_error *err)
{
    const round_to_judge *r = user;
    FX_TRY(cli_sites_judge(r->sites, r->session, r->aggregate, err));
    FX_TRY(cli_sites_complain(r->sites, r->session, err));
    return cli_warn_of_caveats(r->session, r->aggregate, r->sites->of, err);
}

static fx_status run_round(cli_session *session, cli_server_step *step, fx_error *err)
{
    const cli_args *args = &session->args;
    size_t count = args->operands.count;
    double *weights = FX_NEW(&session->arena, double, count), total_weight, round = -1;
    if (!weights)
        return fx_out_of_memory(err);
    fx_aggregation of = {
        .weights = weights, .count = count, .has_dtype = cli_has(args, &opt_dtype)};
    FX_TRY(parse_weights(session, weights, &total_weight, err));
    FX_TRY(parse_method(args, &of, err));
    FX_TRY(parse_clip(args, &of, err));
    FX_TRY(cli_server_step_parse(step, args, err));
    FX_TRY(cli_parse_dtype(args, &of.dtype, err));
    FX_TRY(cli_integer(args, &opt_round, 0, INT32_MAX, &round, err));

    cli_output output = {.path = cli_output_path(args, &opt_output)};
    FX_TRY(choose_output(session, &output, err));

    fx_model **slot;
    FX_TRY(open_inputs(session, &of, err));
    FX_TRY(cli_model_slot(session, &slot, err));
    FX_TRY(fx_aggregate_new(slot, &of, &session->ctx, err));
    fx_model *aggregate = *slot, *model = aggregate;
    model->round = (int32_t)(round < 0 ? next_round(&of) : round);
    model->has_round |= round >= 0;

    cli_sites sites = {.of = &of};
    if (cli_has(args, &opt_dry_run)) {
        FX_TRY(cli_sites_judge(&sites, session, aggregate, err));
        FX_TRY(cli_warn_of_caveats(session, aggregate, &of, err));
        FX_TRY(print_result(session, model, NULL, step, &sites, total_weight, err));
        return cli_sites_complain(&sites, session, err);
    }
    if (session->ctx.strict) { /* This costs a reading of the sites, so only here is it first. */
        FX_TRY(cli_sites_judge(&sites, session, aggregate, err));
        FX_TRY(cli_sites_complain(&sites, session, err));
    }
    FX_TRY(cli_settle_format(session, model, &output, err));
    FX_TRY(cli_prepare_output(session, model, &output, err));
    FX_TRY(cli_server_step_take(step, session, &of, &model, &output, err));
    FX_TRY(cli_view(session, model, &model, err));
    FX_TRY(fx_model_index_names(model, err));
    FX_TRY(cli_cast_floats(args, &output, model, err));
    FX_TRY(cli_fit_template(session, &model, &output, err));
    output.before_commit = judge_round;
    output.user = &(round_to_judge){session, aggregate, &sites};
    FX_TRY(cli_write_prepared(session, model, &output, err));
    fx_view_report_casts(model, &session->ctx);
    cli_note_dropped(fx_view_base(of.sites[0]), &output);
    if (output.format == &fx_format_pbuf && !output.from_spec && !session->plan.root &&
        output.pipeline.steps[0].stage == &fx_stage_none)
        warn_of_default_pipeline(&of, &output);
    if (round >= 0 && !cli_holds_round(&output))
        cli_log(CLI_WARNING, "'%s' has no place for --round", output.path);
    FX_TRY(print_result(session, model, &output, step, &sites, total_weight, err));
    return cli_check_unspoiled(&output, err);
}

static fx_status run(cli_session *session, fx_error *err)
{
    cli_server_step step = {0};
    fx_status st = run_round(session, &step, err);
    cli_server_step_release(&step);
    return st;
}

const cli_command cmd_model_aggregate = {
    .group = "model",
    .verb = "aggregate",
    .usage = "MODEL... -o OUT [-w W1,W2,...] [--method METHOD]",
    .summary = "average the models of several sites",
    .description = "One round of federated averaging, from files of any format and pipeline. A "
                   "proto gets the plan's pipeline and the next round number. The total weight is "
                   "printed, to weigh this average by in another.",
    .examples = "fx model aggregate a.pbuf b.pt c.safetensors -w 120,80,300 -o next.pbuf\n"
                "fx model aggregate sites/*.pbuf --method median -o median.safetensors\n",
    .options =
        (const cli_option *const[]){&opt_output, &opt_weights, &opt_method, &opt_trim, &opt_clip,
                                    CLI_SERVER_STEP_OPTIONS, &opt_plan, &opt_pipeline,
                                    &opt_recipient, &opt_round, CLI_DESTINATION_OPTIONS, &opt_base,
                                    &opt_select, CLI_EDITING_OPTIONS, &opt_strict, &opt_dry_run,
                                    &opt_force, &opt_json, NULL},
    .min_operands = 1,
    .max_operands = CLI_ANY,
    .run = run,
};
