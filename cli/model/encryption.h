/* Whom a command's output is encrypted for. fx-key(1) gives the rules. */
#ifndef FX_CLI_MODEL_ENCRYPTION_H
#define FX_CLI_MODEL_ENCRYPTION_H

#include "cli/model/output.h"

/* Applies --recipient, --passphrase and the user's own key to the output's pipeline. */
fx_status cli_settle_encryption(cli_session *session, cli_output *output, fx_error *err);

#endif
