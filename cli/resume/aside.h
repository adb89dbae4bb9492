/* Puts away the files from which an aggregator would go on, rather than from the init file. */
#ifndef FX_CLI_RESUME_ASIDE_H
#define FX_CLI_RESUME_ASIDE_H

#include "cli/session/session.h"

/* Refuses while another process has the plan's tensor.db open: its next write would fail. */
fx_status cli_check_stopped(cli_session *session, fx_error *err);
/* `aside` is the new name of the plan's tensor.db, or NULL if there was none. */
fx_status cli_set_database_aside(cli_session *session, const char **aside, fx_error *err);
/* Keeps the bytes of a file that OpenFL will write over, under a new name outside save/. */
fx_status cli_copy_aside(const char *path, const char **copy, fx_arena *arena, fx_error *err);

#endif
