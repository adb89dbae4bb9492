/* What fx refuses because the result is probably wrong, and --allow lets through. */
#ifndef FX_CLI_SESSION_ALLOW_H
#define FX_CLI_SESSION_ALLOW_H

#include "cli/session/options.h"

extern const cli_option opt_allow;

/* Fails with the message and hint that `err` holds, unless --allow names `risk`. The hint gains
 * that option. */
fx_status cli_refuse_unless_allowed(const cli_args *args, const char *risk, fx_error *err);

#endif
