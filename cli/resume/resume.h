/* What an edit of the plan needs of `fx workspace resume`. */
#ifndef FX_CLI_RESUME_RESUME_H
#define FX_CLI_RESUME_RESUME_H

#include "cli/session/session.h"

/* Before the session's plan becomes `edited`, whose hash is another: moves the run out of the
 * plan's tensor.db, if there is one, and into the init file. Prints nothing on standard output. */
fx_status cli_carry_run_over(cli_session *session, fx_plan *edited, const char *edited_hash,
                             fx_error *err);

#endif
