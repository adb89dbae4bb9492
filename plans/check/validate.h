/* Checks a plan, with its defaults, cols.yaml, data.yaml and state files. */
#ifndef FX_PLANS_CHECK_VALIDATE_H
#define FX_PLANS_CHECK_VALIDATE_H

#include "plans/check/report.h"

/* `path` is a plan or a workspace. A bad plan is a finding: only I/O and memory fail. */
fx_status fx_validate(fx_report *report, const char *path, fx_error *err);
/* The same for a plan's text, which must outlive the report. */
fx_status fx_validate_source(fx_report *report, const fx_source *source, fx_error *err);
size_t fx_report_count(const fx_report *report, fx_severity severity);
void fx_report_release(fx_report *report);

/* fx_plan_find_release, with a better guess: the latest of the releases that lack the
 * fewest of the plan's names. A name that no release has, such as a misspelt one, favours none. */
fx_status fx_choose_release(const fx_source *source, fx_release *release, fx_release_origin *origin,
                            fx_error *err);

#endif
