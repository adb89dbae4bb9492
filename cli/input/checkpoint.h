/* What OpenFL's aggregator writes: tensor.db, and files that it truncates and rewrites in place,
 * and so may be found half written. */
#ifndef FX_CLI_INPUT_CHECKPOINT_H
#define FX_CLI_INPUT_CHECKPOINT_H

#include "cli/session/session.h"
#include "plans/database.h"

/* A proto that ends between two tensors still parses. So this holds its names and shapes to those
 * of the init file or, if that cannot be read, of the history's latest round. With neither, it
 * passes, and `was_compared` is false. */
fx_status cli_check_whole(cli_session *session, const fx_model *model, bool *was_compared,
                          fx_error *err);

/* Opens exactly that path, to which --select does not apply. The session frees the model. */
fx_status cli_open_checkpoint(cli_session *session, const char *path, fx_model **model,
                              fx_error *err);

/* `path` is NULL unless the session has read a plan, and that plan's database exists. */
fx_status cli_find_database(cli_session *session, const char **path, fx_error *err);
/* Its newest round, which the session frees. Leaves `model` alone if there is none. */
fx_status cli_open_database(cli_session *session, fx_model **model, fx_error *err);

/* Refuses the plan's best or last file if it has only the first of the init file's tensors. */
fx_status cli_check_not_cut(cli_session *session, const fx_model *model, fx_error *err);

/* Refuses the plan's last file if the database is ahead of it. The hint is the command with the
 * database in the place of `argument`, which is the part of argv that named the model. */
fx_status cli_check_not_behind(cli_session *session, const fx_model *model, const char *argument,
                               fx_error *err);

#endif
