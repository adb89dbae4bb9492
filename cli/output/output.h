/* Writing a model for a command: its format, its pipeline, and the order of the steps. */
#ifndef FX_CLI_OUTPUT_OUTPUT_H
#define FX_CLI_OUTPUT_OUTPUT_H

#include "cli/output/destination.h"

extern const cli_option opt_recipient;

/* The option's value, with "-" for standard output; or NULL. */
const char *cli_output_path(const cli_args *args, const cli_option *option);

/* Reads what --pipeline asks for, or else the plan. Call it before opening any input, so that a bad
 * one is refused first. */
fx_status cli_choose_pipeline(cli_session *session, cli_output *output, fx_error *err);

/* If neither --format nor an extension chose the format, takes the one of the framework that the
 * tensors' names and the plan show. */
fx_status cli_settle_format(cli_session *session, const fx_model *model, cli_output *output,
                            fx_error *err);

/* Gives the output its pipeline, and the session its audience. Preparing an output does this. */
fx_status cli_settle_pipeline(cli_session *session, cli_output *output, fx_file_purpose purpose,
                              fx_error *err);

/* Writing takes two steps. The first settles the pipeline and keys, and gets leave to replace.
 * Every input must have been through cli_unlock. */
fx_status cli_prepare_output(cli_session *session, const fx_model *model, cli_output *output,
                             fx_error *err);
fx_status cli_write_prepared(cli_session *session, const fx_model *model, cli_output *output,
                             fx_error *err);

#endif
