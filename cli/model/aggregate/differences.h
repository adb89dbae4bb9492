/* The differences of a round by files: those that come up, and the one that goes down. */
#ifndef FX_CLI_MODEL_AGGREGATE_DIFFERENCES_H
#define FX_CLI_MODEL_AGGREGATE_DIFFERENCES_H

#include "cli/output/target.h"
#include "pipelines/rounds/round.h"

/* Refuses a site that is a difference from another model than --base, as last round's file is.
 * Otherwise the view gets the round that the site started from. Call it once the bases are open. */
fx_status cli_admit_upload(cli_session *session, fx_model *view, fx_error *err);

/* Makes the output a difference, if --pipeline is lossy or there is a --residual. */
fx_status cli_choose_difference(const cli_session *session, const fx_round_request *request,
                                cli_output *output, fx_error *err);

#endif
