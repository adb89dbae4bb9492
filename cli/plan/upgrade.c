/* `fx plan upgrade`. */
#include "cli/plan/comparison.h"
#include "cli/plan/editing.h"
#include "cli/plan/findings.h"
#include "cli/session/command.h"
#include "plans/edit/edit.h"
#include "plans/release.h"

static const cli_option opt_to = {
    "to", 0, "VERSION", "the release to move to", .choices = CLI_RELEASES, .required = true};
static const cli_option opt_preview = {"dry-run", .help = "show the changes, and write nothing"};

typedef struct {
    fx_draft_file draft;
    fx_plan before, after;
    fx_report report;
} upgrading;

static fx_status print_changes(upgrading *u, fx_error *err)
{
    size_t differences;
    if (fx_draft_changed(&u->draft))
        cli_print_changed_lines(stdout, &u->draft, &u->report);
    else
        puts("Nothing in the plan has to be renamed.");
    fx_label heading = fx_label_printf(
        "\nThrough the defaults, from OpenFL 1.%d to 1.%d:", u->before.release, u->after.release);
    FX_TRY(cli_compare_plans(&u->before, &u->after, heading.text, &differences, err));
    putchar('\n');
    return FX_OK;
}

/* The plan goes last, since that lets the next edit in, which must see the new release. */
static fx_status commit(const cli_session *session, upgrading *u, fx_error *err)
{
    bool moved;
    FX_TRY(cli_prepare_commit(session, &u->draft, u->before.release, u->after.release, err));
    FX_TRY(
        fx_requirements_move(u->after.workspace, u->after.release, &moved, &u->after.arena, err));
    if (moved)
        cli_log(CLI_INFO, FX_REQUIREMENTS " now names OpenFL 1.%d", u->after.release);
    return fx_draft_changed(&u->draft) ? fx_draft_commit(&u->draft, err) : FX_OK;
}

static fx_status upgrade(cli_session *session, upgrading *u, fx_error *err)
{
    size_t fixed;
    FX_TRY(cli_release(session, &opt_to, &u->after.release, err));
    FX_TRY(cli_open_draft(session, &u->draft, &u->before.release, err));

    /* Whatever else is wrong is not for an upgrade to change. */
    fx_report renames = {.release = u->after.release};
    for (size_t rule = 0; rule < FX_RULE_COUNT; rule++)
        renames.ignored[rule] = rule != FX_RULE_RENAMED;
    FX_TRY(fx_draft_fix(&u->draft, &renames, &fixed, err));

    u->report = (fx_report){.release = u->after.release, .path = u->draft.source->path};
    u->report.ignored[FX_RULE_STALE_DATABASE] = true; /* The commit sees to that. */
    FX_TRY(fx_validate_source(&u->report, u->draft.source, err));
    FX_TRY(fx_plan_parse(&u->before, u->draft.before, err));
    FX_TRY(fx_plan_parse(&u->after, u->draft.source, err));
    if (!cli_has(&session->args, &opt_preview))
        FX_TRY(commit(session, u, err));
    if (!cli_is_quiet())
        FX_TRY(print_changes(u, err));
    FX_TRY(cli_findings_printers[CLI_AS_TEXT](&u->report, 1, err));
    return fx_report_count(&u->report, FX_ERROR) ? cli_already_reported(err, FX_ERR_DATA) : FX_OK;
}

static fx_status run(cli_session *session, fx_error *err)
{
    upgrading u = {.before.shipped_defaults_only = true, .after.shipped_defaults_only = true};
    fx_status st = upgrade(session, &u, err);
    fx_report_release(&u.report);
    fx_plan_release(&u.before);
    fx_plan_release(&u.after);
    fx_draft_release(&u.draft);
    return st;
}

const cli_command cmd_plan_upgrade = {
    .group = "plan",
    .verb = "upgrade",
    .usage = "--to VERSION [-p PLAN] [--openfl VERSION] [--dry-run]",
    .summary = "rewrite a plan for another release of OpenFL",
    .description =
        "Renames the keys and classes that the release spells otherwise. It shows what it "
        "changed, what changes through the defaults, and what is left for you. Exits "
        "with 1 if an error is left.",
    .examples = "fx plan upgrade --to 1.7 --dry-run\nfx plan upgrade --openfl 1.6 --to 1.7\n",
    .options = (const cli_option *const[]){&opt_to, &opt_plan, &opt_openfl, &opt_preview, NULL},
    .run = run,
};
