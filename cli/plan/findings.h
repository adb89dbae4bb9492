/* Prints the findings of `fx plan validate`. */
#ifndef FX_CLI_PLAN_FINDINGS_H
#define FX_CLI_PLAN_FINDINGS_H

#include "plans/check/validate.h"

#define CLI_FINDING_FORMATS "text json github sarif"
enum { CLI_AS_TEXT, CLI_AS_JSON, CLI_AS_GITHUB, CLI_AS_SARIF, CLI_FINDING_FORMAT_COUNT };

typedef fx_status cli_findings_printer(const fx_report *reports, size_t count, fx_error *err);

/* In the order of those names. */
extern cli_findings_printer *const cli_findings_printers[CLI_FINDING_FORMAT_COUNT];

#endif
