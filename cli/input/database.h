/* The workspace's tensor.db, for commands. */
#ifndef FX_CLI_INPUT_DATABASE_H
#define FX_CLI_INPUT_DATABASE_H

#include "cli/session/session.h"
#include "plans/database.h"

/* `path` is NULL unless the session has read a plan, and that plan's database exists. */
fx_status cli_find_database(cli_session *session, const char **path, fx_error *err);
/* Its newest round, which the session frees. Leaves `model` alone if there is none. */
fx_status cli_open_database(cli_session *session, fx_model **model, fx_error *err);

/* Warns if `model` is the plan's last file and the database is ahead of it, and prints the command
 * with the database in the place of `argument`, which is the part of argv that named the model. */
void cli_warn_if_behind(cli_session *session, const fx_model *model, const char *argument);

#endif
