/* `fx model pack` with the stage `masked`. */
#ifndef FX_CLI_MODEL_MASKED_H
#define FX_CLI_MODEL_MASKED_H

#include "cli/output/target.h"

extern const cli_option opt_round, opt_site_weight;

/* Prepares the output, and writes the model's upload to it. */
fx_status cli_write_masked(cli_session *session, fx_model *model, cli_output *output,
                           fx_error *err);

#endif
