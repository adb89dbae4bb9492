/* What the plan commands share. */
#ifndef FX_CLI_INPUT_PLAN_H
#define FX_CLI_INPUT_PLAN_H

#include "cli/session/session.h"
#include "cli/term/json.h"

#define CLI_RELEASES "1.5 1.6 1.7 1.8 1.9"

extern const cli_option opt_openfl;

/* Zero if that option, such as --openfl, was not given. */
fx_status cli_release(const cli_session *session, const cli_option *option, fx_release *release,
                      fx_error *err);
/* The plan that -p names, or that of the current workspace. */
fx_status cli_plan_path(cli_session *session, const char **path, fx_error *err);
/* --openfl, or else the release that fx_choose_release gives; it says which, where that matters. */
fx_status cli_choose_release(const cli_session *session, const fx_source *source,
                             fx_release *release, fx_error *err);
/* Merges a plan for its `release`; if that is zero, for the chosen one. */
fx_status cli_merge_plan_defaults(cli_session *session, const char *path, fx_plan *plan,
                                  fx_error *err);
/* The session's plan, merged as OpenFL would merge it, and its hash, which is never a guess. */
fx_status cli_hash_plan(cli_session *session, fx_label *hash, fx_error *err);

/* The same hash, for a record: it leaves the session's plan alone, and is empty without a
 * plan, or if it would be a guess. */
fx_status cli_plan_hash_if_any(cli_session *session, fx_label *hash, fx_error *err);

void cli_json_node(cli_json *json, const char *key, const fx_node *node);

#endif
