/* `fx plan validate`. */
#include "cli/plan/editing.h"
#include "cli/plan/findings.h"
#include "cli/session/command.h"
#include "plans/search.h"

static const cli_option opt_fix = {"fix",
                                   .help = "first mend the findings that have one right answer"};
static const cli_option opt_recursive = {
    "recursive", 'r', .help = "check every workspace below the folders given, or this one"};
static const cli_option opt_explain = {"explain", 0, "RULE",
                                       .help = "explain a rule, or 'all' of them"};

static fx_status explain(const char *name, fx_error *err)
{
    size_t first = 0, last = FX_RULE_COUNT - 1;
    if (!fx_streq(name, "all")) {
        FX_TRY(cli_find_rule(name, &first, err));
        last = first;
    }
    for (size_t rule = first; rule <= last; rule++) {
        cli_styled(stdout, CLI_BOLD, "%s%s", rule > first ? "\n" : "", fx_rules[rule].name);
        printf(": %s\n  ", fx_rules[rule].summary);
        cli_wrapped(stdout, fx_rules[rule].explanation, 2, 2, 80);
    }
    return FX_OK;
}

static fx_status search_folders(cli_session *session, cli_list *plans, fx_error *err)
{
    cli_list folders = session->args.operands;
    fx_found_plans found = {0};
    if (cli_has(&session->args, &opt_plan))
        return fx_fail(err, FX_ERR_USAGE, "--recursive takes folders as arguments, and not -p");
    if (folders.count == 0)
        FX_TRY(fx_search_for_plans(&found, ".", &session->arena, err));
    for (size_t i = 0; i < folders.count; i++)
        FX_TRY(fx_search_for_plans(&found, folders.items[i], &session->arena, err));
    *plans = (cli_list){found.paths, found.count};
    return FX_OK;
}

static fx_status choose_plans(cli_session *session, cli_list *plans, fx_error *err)
{
    if (cli_has(&session->args, &opt_recursive))
        return search_folders(session, plans, err);
    *plans = session->args.operands;
    if (plans->count && cli_has(&session->args, &opt_plan))
        return fx_fail(err, FX_ERR_USAGE, "name the plans either with -p or as arguments");
    if (plans->count)
        return FX_OK;
    *plans = (cli_list){FX_NEW(&session->arena, const char *, 1), 1};
    return plans->items ? cli_plan_path(session, plans->items, err) : fx_out_of_memory(err);
}

/* `is_for_people` is false if stdout holds a document, which the summary must stay out of. */
static void summarize(const fx_report *reports, size_t count, size_t failed, bool is_for_people)
{
    size_t errors = 0, warnings = 0;
    for (size_t i = 0; i < count; i++) {
        errors += fx_report_count(&reports[i], FX_ERROR);
        warnings += fx_report_count(&reports[i], FX_WARNING);
    }
    fx_line summary;
    snprintf(summary.text, sizeof summary.text,
             "%zu workspace%s checked, %zu failed: %zu error%s, %zu warning%s", count,
             fx_plural(count), failed, errors, fx_plural(errors), warnings, fx_plural(warnings));
    if (!is_for_people)
        cli_log(CLI_INFO, "%s", summary.text);
    else if (!cli_is_quiet())
        cli_styled(stdout, CLI_BOLD, "%s\n", summary.text);
}

static fx_status run(cli_session *session, fx_error *err)
{
    const cli_args *args = &session->args;
    if (cli_has(args, &opt_explain))
        return explain(cli_value(args, &opt_explain), err);

    fx_report blank = {0};
    size_t format;
    cli_list plans;
    FX_TRY(cli_read_finding_options(session, &blank, &format, err));
    FX_TRY(choose_plans(session, &plans, err));

    fx_report *reports = FX_NEW(&session->arena, fx_report, plans.count);
    fx_status st = reports ? FX_OK : fx_out_of_memory(err);
    size_t count = 0, failed = 0;
    for (; st == FX_OK && count < plans.count; count++) {
        reports[count] = blank;
        if (cli_has(args, &opt_fix))
            st = cli_fix_plan(session, plans.items[count], &blank, err);
        if (st == FX_OK)
            st = fx_validate(&reports[count], plans.items[count], err);
        failed += cli_report_fails(&reports[count], args);
    }
    if (st == FX_OK)
        st = cli_findings_printers[format](reports, count, err);
    if (st == FX_OK && cli_has(args, &opt_recursive))
        summarize(reports, count, failed, format == CLI_AS_TEXT || format == CLI_AS_GITHUB);
    while (count)
        fx_report_release(&reports[--count]);
    return st == FX_OK && failed ? cli_already_reported(err, FX_ERR_DATA) : st;
}

const cli_command cmd_plan_validate = {
    .group = "plan",
    .verb = "validate",
    .usage = "[PLAN...] [OPTION...]",
    .summary = "report every problem in a plan",
    .description =
        "Checks each PLAN, a file or a workspace, with its defaults, cols.yaml, "
        "data.yaml and state files. "
        "An error means that OpenFL or fx will fail or hang, or that a model will be "
        "ruined, lost or leaked; a warning, that the plan runs but probably not as meant. "
        "The comment '# fx: ignore[RULE]' silences a rule on its line.",
    .examples = "fx plan validate\nfx plan validate --openfl 1.7 --strict --format github "
                "--recursive\nfx plan validate --explain stored-rounds\n",
    .options = (const cli_option *const[]){&opt_plan, &opt_openfl, &opt_fail_on_warning,
                                           &opt_finding_format, &opt_json, &opt_ignore, &opt_fix,
                                           &opt_recursive, &opt_explain, NULL},
    .max_operands = CLI_ANY,
    .run = run,
};
