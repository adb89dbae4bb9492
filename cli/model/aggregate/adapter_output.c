/* Decides whether an average of adapters is written with its config. */
#include "cli/model/aggregate/adapter_output.h"

#include "cli/output/destination.h"
#include "cli/term/term.h"
#include "core/model/rearrange.h"
#include "pipelines/model_file.h"

fx_status cli_check_adapter_template(const fx_adapter_summary *adapters, const fx_model *result,
                                     const cli_output *output, fx_error *err)
{
    if (!adapters->config || !output->template)
        return FX_OK;
    fx_status st = fx_model_check_like(result, output->template, err);
    if (st == FX_ERR_DATA)
        fx_error_hint(err, "leave out --into: fx writes the adapter's folder with its own config");
    return fx_wrap(err, st, "--into");
}

/* A safetensors file has it too, but its loader would never look there. */
static bool carries_config(const cli_output *output)
{
    return output->format == &fx_format_pbuf && cli_holds_metadata(output);
}

fx_status cli_attach_adapter_config(const fx_adapter_summary *adapters, cli_output *output,
                                    fx_error *err)
{
    output->adapter_config = cli_is_adapter_folder(output) ? adapters->config : NULL;
    if (output->adapter_config || carries_config(output) || !adapters->config ||
        adapters->like_config)
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             "name a folder with -o, or a proto with --pipeline zstd",
                             "the sites' configs differ from the result's in rank or lora_alpha, "
                             "and '%s' has no place for a config",
                             output->path);
}

void cli_print_adapters(const fx_adapter_summary *adapters, const cli_output *output)
{
    if (adapters->sentence)
        puts(adapters->sentence);
    if (output && !output->adapter_config && !carries_config(output) && adapters->like_config)
        printf("It goes with %s\n", cli_safe(adapters->like_config));
}
