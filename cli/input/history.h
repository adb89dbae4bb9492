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

/* "@4" is the latest run of round 4, "@4.1" its first, and "@last" the newest round, unless a file
 * has that name. */
bool cli_names_round(const char *name);
bool cli_looks_like_round(const char *name);
fx_status cli_open_round(cli_session *session, const char *name, fx_model **model, fx_error *err);
/* Such a model is stored exactly, whatever the plan's pipeline is. */
bool cli_is_in_history(const cli_session *session, const fx_model *model);
/* For fx_bases, with the session as its user. */
fx_status cli_find_base_in_history(void *user, uint64_t checksum, fx_model **base, fx_error *err);

#endif
