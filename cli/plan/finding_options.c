/* The options that the commands which report findings share. */
#include "cli/input/plan.h"
#include "cli/plan/findings.h"

const cli_option opt_fail_on_warning = {"strict", .help = "exit with 1 on a warning too"};
const cli_option opt_finding_format = {"format", 0, "FORMAT", "text, json, github or sarif",
                                       .choices = CLI_FINDING_FORMATS};
const cli_option opt_ignore = {"ignore", 0, "RULE", "silence a rule; may be repeated, or a list",
                               .repeats = true};

fx_status cli_find_rule(const char *name, size_t *rule, fx_error *err)
{
    fx_suggestion nearest = {.word = name};
    for (*rule = 0; *rule < FX_RULE_COUNT; ++*rule) {
        if (fx_streq(name, fx_rules[*rule].name))
            return FX_OK;
        fx_suggest(&nearest, fx_rules[*rule].name);
    }
    fx_error_set(err, "unknown rule '%s'", name);
    if (nearest.best)
        fx_error_hint(err, "did you mean '%s'?", nearest.best);
    else
        fx_error_hint(err, "'%s plan validate --explain all' lists them", fx_program());
    return FX_ERR_USAGE;
}

static fx_status read_ignored(const cli_args *args, bool *ignored, fx_error *err)
{
    cli_list lists = cli_values(args, &opt_ignore);
    for (size_t i = 0, rule; i < lists.count; i++) {
        for (const char *rest = lists.items[i]; *(rest += strspn(rest, ", "));
             rest += strcspn(rest, ", ")) {
            FX_TRY(cli_find_rule(fx_label_printf("%.*s", (int)strcspn(rest, ", "), rest).text,
                                 &rule, err));
            ignored[rule] = true;
        }
    }
    return FX_OK;
}

fx_status cli_read_finding_options(cli_session *session, fx_report *blank, size_t *format,
                                   fx_error *err)
{
    const cli_args *args = &session->args;
    *format = cli_has(args, &opt_json) ? CLI_AS_JSON : CLI_AS_TEXT;
    FX_TRY(cli_release(session, &opt_openfl, &blank->release, err));
    FX_TRY(read_ignored(args, blank->ignored, err));
    FX_TRY(cli_choice(args, &opt_finding_format, format, err));
    return FX_OK;
}

bool cli_report_fails(const fx_report *report, const cli_args *args)
{
    return fx_report_count(report, FX_ERROR) ||
           (cli_has(args, &opt_fail_on_warning) && fx_report_count(report, FX_WARNING));
}
