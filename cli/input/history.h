/* The workspace's history, for commands. */
#ifndef FX_CLI_INPUT_HISTORY_H
#define FX_CLI_INPUT_HISTORY_H

#include "cli/session/session.h"
#include "pipelines/rounds/history/history.h"

/* In the plan's workspace or, without a plan, under the current folder. */
fx_status cli_history_folder(cli_session *session, const char **folder, fx_error *err);
/* Reads the log afresh, into `session->history`. */
fx_status cli_open_history(cli_session *session, fx_error *err);
/* The keys and context with which to read rounds. */
fx_status cli_history_reading(cli_session *session, fx_read_options *options, fx_error *err);

/* "@4" is the latest run of round 4, and "@4.1" its first, unless a file has that name. */
bool cli_names_round(const char *name);
bool cli_looks_like_round(const char *name);
fx_status cli_open_round(cli_session *session, const char *name, fx_model **model, fx_error *err);
/* Such a model is stored exactly, whatever the plan's pipeline is. */
bool cli_is_in_history(const cli_session *session, const fx_model *model);
/* For fx_bases, with the session as its user. */
fx_status cli_find_base_in_history(void *user, uint64_t checksum, const fx_model **base,
                                   fx_error *err);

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
