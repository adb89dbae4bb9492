/* Whom a command's output is encrypted for. fx-key(1) gives the rules. */
#ifndef FX_CLI_OUTPUT_ENCRYPTION_H
#define FX_CLI_OUTPUT_ENCRYPTION_H

#include "cli/output/target.h"

extern const cli_option opt_recipient;

/* Once its pipeline is settled: fills in the session's `audience`, if the output is encrypted. */
fx_status cli_find_audience(cli_session *session, const cli_output *output, fx_error *err);
/* Once the output is written: warns if --key-file had no part in it, and cannot open it. */
void cli_warn_of_unused_keys(const cli_session *session, const cli_output *output);

#endif
