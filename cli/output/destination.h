/* The form of an output: its format, the template that it copies, and its shards. */
#ifndef FX_CLI_OUTPUT_DESTINATION_H
#define FX_CLI_OUTPUT_DESTINATION_H

#include "cli/output/target.h"

extern const cli_option opt_format, opt_flat, opt_into, opt_max_shard_size, opt_metadata;

#define CLI_DESTINATION_OPTIONS \
    &opt_format, &opt_flat, &opt_into, &opt_max_shard_size, &opt_metadata

/* By the options and the output's name. The format stays NULL if they do not say. */
fx_status cli_choose_destination(cli_session *session, cli_output *output, fx_error *err);

/* Makes `*model` a view that fits the template, if there is one. */
fx_status cli_fit_template(cli_session *session, fx_model **model, const cli_output *output,
                           fx_error *err);

/* Makes `*model`, if it is only a part of the template, one that has the template's other tensors.
 */
fx_status cli_complete_from_template(cli_session *session, fx_model **model,
                                     const cli_output *output, fx_error *err);

/* The file that a loader opens first: the output, its index, or the weights in its folder. */
fx_status cli_entry_path(cli_session *session, const fx_model *model, const cli_output *output,
                         const char **path, fx_error *err);

/* False if the output has no place for such a thing. */
bool cli_holds_metadata(const cli_output *output);
/* True if the output is named as PEFT's weights are, so that a config goes beside it. */
bool cli_is_adapter_folder(const cli_output *output);
/* If the model has a config and the output names no format, takes that for PEFT's folder. */
fx_status cli_settle_adapter_folder(cli_session *session, const fx_model *model, cli_output *output,
                                    fx_error *err);
/* Refuses a template that holds a second model. It may be NULL. */
fx_status cli_check_old_weights(const cli_args *args, const fx_model *template, fx_error *err);
bool cli_holds_round(const cli_output *output);

/* Refuses a --metadata that is malformed, or that the output has no place for. */
fx_status cli_check_metadata(const cli_args *args, const cli_output *output, fx_error *err);
/* Its entries, once checked, or NULL if there are none. Free them with json_decref in any case. */
fx_status cli_given_metadata(const cli_args *args, struct json_t **entries, fx_error *err);

#endif
