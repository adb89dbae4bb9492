/* `fx model aggregate`. */
#include <math.h>
#include <sys/resource.h>

#include "cli/input/input.h"
#include "cli/model/aggregate/caveats.h"
#include "cli/model/aggregate/method.h"
#include "cli/model/aggregate/server_step.h"
#include "cli/model/aggregate/site_table.h"
#include "cli/output/destination.h"
#include "cli/output/editing.h"
#include "cli/output/summary.h"
#include "cli/output/target.h"
#include "cli/session/command.h"
#include "core/model/view.h"
#include "pipelines/pbuf/unpack.h"

static const cli_option opt_output = {"output", 'o', "OUT",
                                      .help = "where to write; the extension names the format"};
static const cli_option opt_dry_run = {"dry-run", .help = "show the sites, and write nothing"};
static const cli_option opt_round = {
    "round", 0, "N", .help = "the round number to store (default: the sites', plus one)"};

typedef struct {
    cli_session *session;
    fx_aggregation of;
    double total_weight;
    cli_server_step step;
    fx_model *aggregate;
    cli_sites sites;
} averaging;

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
static fx_status print_result(const averaging *a, const fx_model *model, const cli_output *output,
                              fx_error *err)
{
    size_t count = a->of.count;
    if (!cli_has(&a->session->args, &opt_json)) {
        if (output && !cli_wants_summary(output))
            return FX_OK;
        if (output) {
            cli_print_summary(model, output);
            cli_server_step_print(&a->step);
        }
        printf("Total weight: %s, from %zu model%s\n\n", fx_format_number(a->total_weight).text,
               count, fx_plural(count));
        /* The output is there by now, so a failure here must not say otherwise. */
        fx_status st = cli_sites_print(&a->sites, err);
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
    cli_json_number(&json, "total_weight", a->total_weight);
    cli_sites_json(&a->sites, &json);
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

/* This reads the sites, unless the aggregate has been written. */
static fx_status judge_sites(averaging *a, fx_error *err)
{
    FX_TRY(cli_sites_judge(&a->sites, a->session, a->aggregate, err));
    return cli_sites_complain(&a->sites, a->session, err);
}

static fx_status judge_before_commit(void *user, fx_error *err)
{
    averaging *a = user;
    FX_TRY(judge_sites(a, err));
    return cli_warn_of_caveats(a->session, a->aggregate, &a->of, err);
}

static fx_status dry_run(averaging *a, fx_error *err)
{
    FX_TRY(cli_sites_judge(&a->sites, a->session, a->aggregate, err));
    FX_TRY(cli_warn_of_caveats(a->session, a->aggregate, &a->of, err));
    FX_TRY(print_result(a, a->aggregate, NULL, err));
    return cli_sites_complain(&a->sites, a->session, err);
}

static fx_status write_result(averaging *a, cli_output *output, fx_error *err)
{
    cli_session *session = a->session;
    fx_model *model = a->aggregate;
    if (session->ctx.strict) /* This costs a reading of the sites, so only here is it first. */
        FX_TRY(judge_sites(a, err));
    FX_TRY(cli_settle_format(session, model, output, err));
    FX_TRY(cli_prepare_output(session, model, output, err));
    FX_TRY(cli_server_step_take(&a->step, session, &a->of, &model, output, err));
    FX_TRY(cli_view(session, model, &model, err));
    FX_TRY(fx_model_index_names(model, err));
    FX_TRY(cli_cast_floats(&session->args, output, model, err));
    FX_TRY(cli_fit_template(session, &model, output, err));
    output->before_commit = judge_before_commit;
    output->user = a;
    FX_TRY(cli_write_prepared(session, model, output, err));

    fx_view_report_casts(model, &session->ctx);
    cli_note_dropped(fx_view_base(a->of.sites[0]), output);
    if (output->format == &fx_format_pbuf && !output->from_spec && !session->plan.root &&
        output->pipeline.steps[0].stage == &fx_stage_none)
        warn_of_default_pipeline(&a->of, output);
    if (cli_has(&session->args, &opt_round) && !cli_holds_round(output))
        cli_log(CLI_WARNING, "'%s' has no place for --round", output->path);
    FX_TRY(print_result(a, model, output, err));
    return cli_check_unspoiled(output, err);
}

static fx_status run_round(averaging *a, fx_error *err)
{
    cli_session *session = a->session;
    const cli_args *args = &session->args;
    double round = -1;
    FX_TRY(cli_parse_aggregation(session, &a->of, &a->total_weight, err));
    FX_TRY(cli_server_step_parse(&a->step, args, err));
    FX_TRY(cli_integer(args, &opt_round, 0, INT32_MAX, &round, err));

    cli_output output = {.path = cli_output_path(args, &opt_output)};
    FX_TRY(choose_output(session, &output, err));

    fx_model **slot;
    FX_TRY(open_inputs(session, &a->of, err));
    FX_TRY(cli_model_slot(session, &slot, err));
    FX_TRY(fx_aggregate_new(slot, &a->of, &session->ctx, err));
    a->aggregate = *slot;
    a->aggregate->round = (int32_t)(round < 0 ? next_round(&a->of) : round);
    a->aggregate->has_round |= round >= 0;
    return cli_has(args, &opt_dry_run) ? dry_run(a, err) : write_result(a, &output, err);
}

static fx_status run(cli_session *session, fx_error *err)
{
    averaging a = {.session = session, .sites = {.of = &a.of}};
    fx_status st = run_round(&a, err);
    cli_server_step_release(&a.step);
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
