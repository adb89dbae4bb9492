/* The average of PEFT's folders is such a folder, since its config may be a new one. */
#ifndef FX_CLI_MODEL_AGGREGATE_ADAPTER_OUTPUT_H
#define FX_CLI_MODEL_AGGREGATE_ADAPTER_OUTPUT_H

#include "cli/output/target.h"
#include "pipelines/rounds/adapters/summary.h"

/* The result's config replaces a template's, so it must describe all of the template's tensors. */
fx_status cli_check_adapter_template(const fx_adapter_summary *adapters, const fx_model *result,
                                     const cli_output *output, fx_error *err);
/* Gives the output its config, or refuses one that needs a config and has no place for it. */
fx_status cli_attach_adapter_config(const fx_adapter_summary *adapters, cli_output *output,
                                    fx_error *err);
void cli_print_adapters(const fx_adapter_summary *adapters, const cli_output *output);

#endif
