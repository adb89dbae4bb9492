/* The optimizer of `fx model aggregate`: its options, its step and its state file. */
#ifndef FX_CLI_MODEL_AGGREGATE_SERVER_STEP_H
#define FX_CLI_MODEL_AGGREGATE_SERVER_STEP_H

#include "cli/output/companion.h"
#include "pipelines/rounds/step/optimizer_state.h"

extern const cli_option opt_optimizer, opt_server_lr, opt_momentum, opt_beta1, opt_beta2, opt_tau,
    opt_state;
#define CLI_SERVER_STEP_OPTIONS \
    &opt_optimizer, &opt_server_lr, &opt_momentum, &opt_beta1, &opt_beta2, &opt_tau, &opt_state

/* Starts as {0}. Release it even after a failure, once its model is no longer needed. */
typedef struct {
    fx_server_step_request request; /* Its optimizer is NULL if there is none. */
    fx_server_step step;
    cli_companion file;
    fx_optimizer_state state;
} cli_server_step;

fx_status cli_server_step_parse(cli_server_step *step, const cli_args *args, fx_error *err);
/* Call it between cli_prepare_output and cli_write_prepared, which commits the state. `model` is
 * the aggregate, with its round; with an optimizer it is replaced by the stepped model. */
fx_status cli_server_step_take(cli_server_step *step, cli_session *session,
                               const fx_aggregation *of, fx_model **model, cli_output *output,
                               fx_error *err);
/* One line for the summary, if there is an optimizer. */
void cli_server_step_print(const cli_server_step *step);
void cli_server_step_release(cli_server_step *step);

#endif
