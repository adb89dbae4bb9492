/* What `verify` and `sign` find in a history. */
#ifndef FX_CLI_HISTORY_FINDINGS_H
#define FX_CLI_HISTORY_FINDINGS_H

#include "cli/history/overview.h"
#include "pipelines/rounds/history/audit.h"

/* Starts as {0}. Release its audit even after a failure. */
typedef struct {
    cli_overview overview;
    fx_audit audit;
} cli_findings;

/* Opens `session->history`, and checks all of it. */
fx_status cli_examine_history(cli_session *session, cli_findings *findings, fx_error *err);
/* A line on stdout for each flaw in the log, each lost round and each stray file. */
void cli_print_damage(const cli_findings *findings);
/* Fails on damage, and warns of what is only in doubt. */
fx_status cli_judge_history(const cli_session *session, const cli_findings *findings,
                            fx_error *err);

#endif
