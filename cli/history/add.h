/* Adding a round to the history, for the commands that do. */
#ifndef FX_CLI_HISTORY_ADD_H
#define FX_CLI_HISTORY_ADD_H

#include "cli/session/session.h"

/* For a command that adds rounds, which would else ignore the option and store them plain. */
fx_status cli_refuse_passphrase(const cli_session *session, fx_error *err);
/* Whom to encrypt a round for. Leaves `audience` alone if neither the plan nor an input is
 * encrypted. */
fx_status cli_history_audience(cli_session *session, fx_keyring **audience, fx_error *err);
/* Locks the history, adds a model that was unlocked, and says so. It fills in the request's plan
 * and audience: the round is encrypted if the plan or the model is. A negative round means the one
 * after the last. */
fx_status cli_add_round(cli_session *session, fx_new_round request, fx_error *err);

#endif
