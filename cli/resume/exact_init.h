/* An init file that the plan's pipeline can read, and in which no value has changed. */
#ifndef FX_CLI_RESUME_EXACT_INIT_H
#define FX_CLI_RESUME_EXACT_INIT_H

#include "cli/session/session.h"

/* Gives an open proto that holds `source` at `round`, or refuses. `source` was unlocked. Nothing is
 * left on disk, and the session frees the model. */
fx_status cli_make_exact_init(cli_session *session, const fx_model *source, int32_t round,
                              const char *init_path, const fx_model **init, fx_error *err);

#endif
