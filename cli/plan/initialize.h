/* What comes before OpenFL's `plan initialize`, which replaces the init file without a word. */
#ifndef FX_CLI_PLAN_INITIALIZE_H
#define FX_CLI_PLAN_INITIALIZE_H

#include "core/base/error.h"

/* If that command would replace a file, asks on a terminal, and keeps a copy under a new name.
 * `argv` is the whole command line. After a failure, the command must not be run. */
fx_status cli_keep_init_file(char **argv, fx_error *err);

#endif
