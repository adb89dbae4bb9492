/* Decides whether an average of adapters is written with its config. */
#include "cli/model/aggregate/adapter_output.h"

#include "cli/term/term.h"
#include "core/base/path.h"
#include "core/formats/shards/shards.h"
#include "core/model/rearrange.h"
#include "pipelines/model_file.h"
#include "pipelines/rounds/adapters/config.h"

fx_status cli_settle_adapter_folder(cli_session *session, const fx_model *site, cli_output *output,
                                    fx_error *err)
{
    bool can_be_folder = fx_path_is_folder(output->path) ||
                         (cli_can_be_file(output->path) && !fx_path_exists(output->path));
    if (output->format || !can_be_folder || !fx_adapter_has_config(site))
        return FX_OK;
    output->format = &fx_format_safetensors;
    output->path = fx_path_join(&session->arena, output->path, FX_ADAPTER_WEIGHTS "safetensors");
    return output->path ? FX_OK : fx_out_of_memory(err);
}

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

fx_status cli_attach_adapter_config(const fx_adapter_summary *adapters, cli_output *output,
                                    fx_error *err)
{
    bool has_place = fx_starts_with(fx_path_base(output->entry_path), FX_ADAPTER_WEIGHTS);
    if (has_place)
        output->adapter_config = adapters->config;
    if (has_place || !adapters->config || adapters->like_config)
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA, "name a folder with -o",
                             "the sites' configs differ from the result's in rank or lora_alpha, "
                             "and '%s' has no place for a config",
                             output->path);
}

void cli_print_adapters(const fx_adapter_summary *adapters, const cli_output *output)
{
    if (adapters->sentence)
        puts(adapters->sentence);
    if (output && !output->adapter_config && adapters->like_config)
        printf("It goes with %s\n", cli_safe(adapters->like_config));
}
