/* Prints the findings of `fx plan validate`. */
#ifndef FX_CLI_PLAN_FINDINGS_H
#define FX_CLI_PLAN_FINDINGS_H

#include "plans/check/validate.h"

#define CLI_FINDING_FORMATS "text json github sarif"

typedef fx_status cli_findings_printer(const fx_report *reports, size_t count, fx_error *err);

/* In the order of those names. */
extern cli_findings_printer *const cli_findings_printers[4];

#endif
