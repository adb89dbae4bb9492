/* What the commands that edit a plan share. */
#ifndef FX_CLI_PLAN_EDITING_H
#define FX_CLI_PLAN_EDITING_H

#include "cli/input/plan.h"
#include "plans/check/validate.h"
#include "plans/edit/draft.h"

/* Opens the session's plan. `release` is --openfl, or else its best fit. */
fx_status cli_open_draft(cli_session *session, fx_draft_file *draft, fx_release *release,
                         fx_error *err);

/* The lines that differ, for a draft that has as many as before. */
void cli_print_changed_lines(FILE *to, const fx_draft_file *draft, const fx_report *report);

/* Says so if the plan's hash under the two releases differs. Under a new hash OpenFL finds nothing
 * in its tensor.db, so a run that is there is moved to the init file. */
fx_status cli_prepare_commit(const cli_session *session, const fx_draft_file *draft,
                             fx_release before, fx_release after, fx_error *err);
/* The same within one release, and then replaces the file. */
fx_status cli_commit_draft(const cli_session *session, const fx_draft_file *draft,
                           fx_release release, fx_error *err);

/* `validate --fix`, for a plan or a workspace. What cannot be read is left for the report. */
fx_status cli_fix_plan(const cli_session *session, const char *path, const fx_report *blank,
                       fx_error *err);

#endif
