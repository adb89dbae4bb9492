/* Adding a round to the history, for the commands that do. */
#ifndef FX_CLI_HISTORY_ADD_H
#define FX_CLI_HISTORY_ADD_H

#include "cli/session/session.h"

/* For a command that adds rounds, which would else ignore the option and store them plain. */
fx_status cli_refuse_passphrase(const cli_session *session, fx_error *err);
/* Locks the history, adds a model that was unlocked, and says so. It fills in the request's plan
 * and audience. A negative round means the one after the last. */
fx_status cli_add_round(cli_session *session, fx_new_round request, fx_error *err);

#endif
