/* From the facts about an output to its pipeline. */
#include "pipelines/pbuf/output_pipeline.h"

#include "pipelines/model_file.h"
#include "pipelines/pbuf/carry.h"
#include "pipelines/pbuf/difference.h"

static bool is_difference(const fx_model *input)
{
    return input && fx_is_difference(input);
}

/* A passphrase that opened the input asks for no more, if the output is meant to be plain. */
bool fx_output_wants_passphrase(const fx_output_facts *facts)
{
    bool is_meant_plain =
        facts->format != &fx_format_pbuf || (facts->spec && !fx_pipeline_encrypts(facts->spec));
    return facts->asks_passphrase && !(facts->offered->passphrase && is_meant_plain);
}

static bool must_encrypt(const fx_output_facts *facts)
{
    return facts->has_recipients || fx_output_wants_passphrase(facts);
}

/* The first case that applies. Empty if none does. */
static fx_pipeline first_choice(const fx_output_facts *facts)
{
    const fx_packing *inherited = facts->unpacks ? fx_packing_of(facts->input) : NULL;
    if (facts->spec)
        return *facts->spec;
    if (facts->plan_path)
        return facts->base ? *facts->planned : *facts->planned_whole;
    if (inherited && !inherited->mixed)
        return inherited->recipe.pipeline;
    return (fx_pipeline){0};
}

/* For when nothing says what the output should be. */
static fx_status fall_back(fx_pipeline *pipeline, const fx_output_facts *facts, fx_error *err)
{
    const fx_model *secret =
        facts->input && fx_is_encrypted(facts->input) ? facts->input : facts->base;
    if (facts->base && fx_is_encrypted(secret) && !must_encrypt(facts))
        return fx_fail_with_hint(
            err, FX_ERR_USAGE,
            FX_HINT("give %s zstd+encrypted, or %s zstd for a plain one", fx_option("pipeline"),
                    fx_option("pipeline")),
            "'%s' is encrypted, and there is no plan to say what the difference should be",
            secret->path);
    if (!facts->base && facts->has_encrypted_input && !must_encrypt(facts))
        return fx_fail_with_hint(
            err, FX_ERR_USAGE,
            FX_HINT("give %s encrypted, or %s none to decrypt it", fx_option("pipeline"),
                    fx_option("pipeline")),
            "the input is encrypted, and there is no plan to say what the output should be");
    *pipeline = facts->base ? fx_pipeline_lossless(false)
                            : (fx_pipeline){{fx_step_of(&fx_stage_none)}, .count = 1};
    return FX_OK;
}

/* A lossy input is not to be changed a second time, so its settings fill those left open. */
static bool takes_settings_of_input(const fx_pipeline *pipeline, const fx_output_facts *facts)
{
    /* OpenFL reads its own layouts by the plan's settings, so there even a default is binding. */
    bool plan_binds = facts->plan_path && !facts->spec && pipeline->steps[0].stage->layout;
    bool changes_kind = is_difference(facts->input) != (facts->base != NULL);
    return facts->input && !plan_binds && !changes_kind;
}

static fx_status add_encryption(fx_pipeline *pipeline, const fx_output_facts *facts, fx_error *err)
{
    if (facts->format != &fx_format_pbuf)
        return fx_fail_with_hint(err, FX_ERR_USAGE, "end the name in .pbuf",
                                 "only a proto can be encrypted, and '%s' is %s", facts->path,
                                 facts->format->name);
    if (fx_pipeline_encrypts(pipeline))
        return FX_OK;
    if (facts->spec)
        return fx_fail_with_hint(err, FX_ERR_USAGE, "end it in 'encrypted', as in zstd+encrypted",
                                 "%s and %s encrypt, and %s %s does not", fx_option("recipient"),
                                 fx_option("passphrase"), fx_option("pipeline"),
                                 fx_pipeline_name(pipeline).text);
    return fx_pipeline_add(pipeline, "encrypted", &(fx_step *){0}, err);
}

static fx_status choose(fx_pipeline *pipeline, const fx_output_facts *facts, fx_error *err)
{
    *pipeline = first_choice(facts);
    if (pipeline->count == 0)
        FX_TRY(fall_back(pipeline, facts, err));
    /* A rate that suits a difference would ruin the whole model. */
    if (facts->unpacks && is_difference(facts->input) && fx_pipeline_is_lossy(pipeline))
        *pipeline = fx_pipeline_exact(pipeline);
    if (takes_settings_of_input(pipeline, facts))
        fx_carry_settings(pipeline, facts->input);
    return FX_OK;
}

static void warn_of_plain_proto(const fx_output_facts *facts, const fx_context *ctx)
{
    if (facts->has_encrypted_input && !facts->spec && facts->plan_path)
        fx_warn(ctx, "the input is encrypted, and '%s' is not: '%s' names no encryption",
                facts->path, facts->plan_path);
    if (!facts->has_encrypted_input && facts->offered->file_count)
        fx_warn(ctx, "%s is given, but '%s' is not encrypted: its pipeline lacks 'encrypted'",
                fx_option("key_file"), facts->path);
}

fx_status fx_output_pipeline(fx_pipeline *pipeline, const fx_output_facts *facts,
                             const fx_context *ctx, fx_error *err)
{
    *pipeline = (fx_pipeline){0};
    if (facts->format == &fx_format_pbuf)
        FX_TRY(choose(pipeline, facts, err));
    if (must_encrypt(facts))
        return add_encryption(pipeline, facts, err);
    if (pipeline->count && !fx_pipeline_encrypts(pipeline))
        warn_of_plain_proto(facts, ctx);
    return FX_OK;
}
