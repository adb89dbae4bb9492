/* The models that --base offers. */
#ifndef FX_CLI_INPUT_BASES_H
#define FX_CLI_INPUT_BASES_H

#include "cli/session/session.h"

extern const cli_option opt_base;

/* Opens them, once. */
fx_status cli_open_bases(cli_session *session, fx_error *err);
/* The one that a round started from, ready to read, or NULL. Unlock the inputs first. */
fx_status cli_starting_model(cli_session *session, const fx_model **base, fx_error *err);

/* Refuses an output that would replace one of them. */
fx_status cli_spare_bases(const cli_session *session, const char *path, fx_error *err);

#endif
