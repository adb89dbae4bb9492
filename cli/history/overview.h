/* What `list` and `prune` both need to know of a history: its rounds' names, and its metrics. */
#ifndef FX_CLI_HISTORY_OVERVIEW_H
#define FX_CLI_HISTORY_OVERVIEW_H

#include "cli/input/history.h"
#include "pipelines/rounds/history/best.h"

extern const cli_option opt_best, opt_lower_is_better, opt_higher_is_better;

typedef struct {
    const fx_history *history;
    const char **names; /* For each round: "@4", or "@4.1" if it was run more than once. */
    fx_rankings rankings;
    fx_ranking chosen; /* By those options, or else by a guess. */
} cli_overview;

/* Of `session->history`, which is open. */
fx_status cli_overview_init(cli_overview *overview, cli_session *session, fx_error *err);

static inline const char *cli_round_name(const cli_overview *overview, const fx_round *round)
{
    return overview->names[round - overview->history->rounds];
}

static inline const char *cli_extreme(fx_ranking ranking)
{
    return ranking.direction == FX_LOWER_IS_BETTER ? "lowest" : "highest";
}

#endif
