/* The settings of the masked stage, and its refusal of all but a site's upload. */
#include "pipelines/stages/masked.h"

static const fx_setting settings[] = {
    [FX_MASKED_ROSTER] = {"roster", FX_SETTING_TEXT,
                          .help = "the file that lists every site's public key", .is_path = true},
    [FX_MASKED_BITS] = {"bits", FX_SETTING_NUMBER, FX_MIN_MASKED_BITS, FX_MAX_MASKED_BITS, 8,
                        .help = "bits for each value of an upload, after the first round"},
    [FX_MASKED_KEY_FILE] = {"key_file", FX_SETTING_TEXT, .help = "this site's private key",
                            .is_path = true},
    [FX_MASKED_LEDGER] = {"ledger", FX_SETTING_TEXT,
                          .help = "the key's ledger, if it is not KEY.used", .is_path = true},
    [FX_MASKED_RUN] = {"run", FX_SETTING_TEXT,
                       .help = "a name that tells this run from others with the same keys"},
    [FX_MASKED_DOWN] = {"down", FX_SETTING_NUMBER, 0.05, 16, -1,
                        .help = "live: quantize the downloads to so many bits a value"},
};

static fx_status check(const fx_step *step, fx_error *err)
{
    if (step->values[FX_MASKED_ROSTER].given)
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             "name the file of all sites' public keys, as 'cat *.pub' gives it",
                             "the pipeline 'masked' needs a 'roster'");
}

bool fx_pipeline_masks(const fx_pipeline *pipeline)
{
    return pipeline->count && pipeline->steps[0].stage->masks;
}

fx_status fx_pipeline_refuse_masked(const fx_pipeline *pipeline, fx_error *err)
{
    if (!fx_pipeline_masks(pipeline))
        return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_USAGE,
        FX_HINT("make one with '%s model pack' and a base, with a Site, or with the classes of "
                "fx_pipelines.openfl; for anything else, use 'zstd' or 'quantize'",
                fx_program()),
        "the pipeline 'masked' makes only a site's upload for a round");
}

fx_pipeline fx_masked_downloads(const fx_pipeline *masked)
{
    fx_pipeline pipeline = fx_pipeline_exact(masked);
    const fx_value *down = &masked->steps[0].values[FX_MASKED_DOWN];
    if (down->given) {
        fx_step *step = pipeline.steps;
        *step = fx_step_of(&fx_stage_quantize);
        step->values[fx_step_value(step, "bits") - step->values] = *down;
    }
    return pipeline;
}

const fx_stage fx_stage_masked = {
    .name = "masked",
    .class_name = "MaskedPipeline",
    .summary = "a site's upload, of which the server learns only the sum over all sites",
    .workspace_settings = "roster=keys/roster",
    .lossy = true,
    .masks = true,
    FX_SETTINGS(settings),
    .check = check,
    .codec = &(const fx_codec){0}, /* It is fx's own, but no file names it. */
};
