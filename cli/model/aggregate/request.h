/* The options of `fx model aggregate` that go into a round's request. */
#ifndef FX_CLI_MODEL_AGGREGATE_REQUEST_H
#define FX_CLI_MODEL_AGGREGATE_REQUEST_H

#include "cli/session/session.h"
#include "pipelines/rounds/round.h"

extern const cli_option opt_weights, opt_method, opt_trim, opt_clip, opt_optimizer, opt_server_lr,
    opt_momentum, opt_beta1, opt_beta2, opt_tau, opt_role, opt_next_round;
#define CLI_STRATEGY_OPTIONS                                                                      \
    &opt_method, &opt_trim, &opt_clip, &opt_optimizer, &opt_server_lr, &opt_momentum, &opt_beta1, \
        &opt_beta2, &opt_tau

/* Fills in what the options say, and opens no file. */
fx_status cli_parse_request(cli_session *session, fx_round_request *request, fx_error *err);
/* Then the sites and the base: views, with the editing options applied. */
fx_status cli_open_sites(cli_session *session, fx_round_request *request, fx_error *err);

#endif
