/* For commands that take any number of models, and with none take the workspace's. */
#ifndef FX_CLI_INPUT_EACH_MODEL_H
#define FX_CLI_INPUT_EACH_MODEL_H

#include "cli/session/session.h"

typedef fx_status cli_model_fn(cli_session *session, const char *name, void *user, fx_error *err);

/* Calls `visit` for each operand or, if there is none, for each state file that exists. A failure
 * is reported, and does not stop the rest. Models that a visit opens are closed after it. */
fx_status cli_each_model(cli_session *session, cli_model_fn *visit, void *user, fx_error *err);

/* Sets a path for each of fx_state_names, or NULL if it does not exist. At least one must. */
fx_status cli_state_files(cli_session *session, const char *paths[static 3], fx_error *err);

#endif
