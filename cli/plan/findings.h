/* The findings of `fx plan validate` and `fx workspace check`: their options, and their formats. */
#ifndef FX_CLI_PLAN_FINDINGS_H
#define FX_CLI_PLAN_FINDINGS_H

#include "cli/session/session.h"
#include "plans/check/validate.h"

#define CLI_FINDING_FORMATS "text json github sarif"
enum { CLI_AS_TEXT, CLI_AS_JSON, CLI_AS_GITHUB, CLI_AS_SARIF, CLI_FINDING_FORMAT_COUNT };

extern const cli_option opt_fail_on_warning, opt_finding_format, opt_ignore;

fx_status cli_find_rule(const char *name, size_t *rule, fx_error *err);
/* Puts --openfl and --ignore in a report that is yet to be run. */
fx_status cli_read_finding_options(cli_session *session, fx_report *blank, size_t *format,
                                   fx_error *err);
bool cli_report_fails(const fx_report *report, const cli_args *args);

typedef fx_status cli_findings_printer(const fx_report *reports, size_t count, fx_error *err);

/* In the order of those names. */
extern cli_findings_printer *const cli_findings_printers[CLI_FINDING_FORMAT_COUNT];

#endif
