/* `fx workspace check`. */
#include "cli/input/plan.h"
#include "cli/plan/findings.h"
#include "cli/session/command.h"
#include "plans/check/validate.h"

static const cli_option opt_name = {"name",
                                    'n',
                                    "SITE",
                                    "check for this site; may be repeated",
                                    .aliases = "collaborator_name",
                                    .repeats = true};
static const cli_option opt_aggregator = {"aggregator", .help = "check for the aggregator"};

static fx_status run(cli_session *session, fx_error *err)
{
    const cli_args *args = &session->args;
    cli_list sites = cli_values(args, &opt_name);
    fx_machine machine = {cli_has(args, &opt_aggregator), sites.items, .site_count = sites.count};
    fx_report report = {.machine = &machine};
    size_t format;
    const char *path = args->operands.count ? args->operands.items[0] : NULL;
    FX_TRY(cli_read_finding_options(session, &report, &format, err));
    if (!path)
        FX_TRY(cli_plan_path(session, &path, err));

    fx_status st = fx_validate(&report, path, err);
    if (st == FX_OK)
        st = cli_findings_printers[format](&report, 1, err);
    if (st == FX_OK && cli_report_fails(&report, args))
        st = cli_already_reported(err, FX_ERR_DATA);
    fx_report_release(&report);
    return st;
}

const cli_command cmd_workspace_check = {
    .group = "workspace",
    .verb = "check",
    .usage = "[DIR] [-n SITE | --aggregator] [OPTION...]",
    .summary = "check that this machine is ready for a run",
    .description = "Checks the plan, the code in src, the installed packages, the key, the "
                   "certificates, the data path and the disk, and prints the plan's hash. It "
                   "connects to nothing. Unless you name a party, the private keys in cert tell "
                   "which ones this machine runs.",
    .examples = "fx workspace check\nfx workspace check study -n north --strict\n",
    .options =
        (const cli_option *const[]){&opt_name, &opt_aggregator, &opt_openfl, &opt_fail_on_warning,
                                    &opt_finding_format, &opt_json, &opt_ignore, NULL},
    .max_operands = 1,
    .run = run,
};
