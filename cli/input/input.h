/* A model that a command reads: from its name to values that are ready to read. */
#ifndef FX_CLI_INPUT_INPUT_H
#define FX_CLI_INPUT_INPUT_H

#include "cli/session/session.h"

extern const cli_option opt_base;

/* The state file that `name` stands for, or else `name` itself. */
fx_status cli_model_path(cli_session *session, const char *name, const char **path, fx_error *err);
/* Opens a file, or the state file or round that `name` stands for. The session frees the model. */
fx_status cli_open_model(cli_session *session, const char *name, fx_model **model, fx_error *err);
/* The same for a caller that answers for the parts of the model that cannot be read. */
fx_status cli_open_partial(cli_session *session, const char *name, fx_model **model, fx_error *err);
/* The same, with `partial` and `takes_uploads` as the options say. The session gives the rest. */
fx_status cli_open_as(cli_session *session, const char *name, fx_read_options options,
                      fx_model **model, fx_error *err);
/* The same for --like, to which --select applies only if it is needed. */
fx_status cli_open_reference(cli_session *session, const char *name, fx_model **model,
                             fx_error *err);

/* Opens the key of a model that is encrypted, with the plan's key if no other was given. Until then
 * a broken plan is no concern of a command that was not asked to follow it. */
fx_status cli_find_key(cli_session *session, const fx_model *model, fx_error *err);
/* Makes an input ready to read: finds its key and, for a difference, its base. */
fx_status cli_unlock(cli_session *session, const fx_model *model, fx_error *err);
/* For an output that lists the tensors as the unlocked inputs do. Refuses if those are in no known
 * order, since the output could not say so. */
fx_status cli_check_ordered(const cli_session *session, fx_error *err);

/* The --base that a round started from, ready to read, or NULL. Unlock the inputs first. */
fx_status cli_starting_model(cli_session *session, const fx_model **base, fx_error *err);
/* Refuses an output that would replace a --base. */
fx_status cli_spare_bases(const cli_session *session, const char *path, fx_error *err);

/* Holds an input to the plan's pipeline: a doubt if they differ, an error if it is not encrypted
 * and should be. */
fx_status cli_check_against_plan(cli_session *session, const fx_model *model, fx_error *err);

typedef fx_status cli_model_fn(cli_session *session, const char *name, void *user, fx_error *err);

/* Calls `visit` for each operand or, if there is none, for each state file that exists. A failure
 * is reported, and does not stop the rest. Models that a visit opens are closed after it. */
fx_status cli_each_model(cli_session *session, cli_model_fn *visit, void *user, fx_error *err);

/* Sets a path for each of fx_state_names, or NULL if it does not exist. At least one must. */
fx_status cli_state_files(cli_session *session, const char *paths[static 3], fx_error *err);

#endif
