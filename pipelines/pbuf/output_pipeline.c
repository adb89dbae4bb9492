/* From the facts about an output to its pipeline. */
#include "pipelines/pbuf/output_pipeline.h"

#include "pipelines/model_file.h"
#include "pipelines/pbuf/carry.h"
#include "pipelines/pbuf/difference.h"
#include "pipelines/stages/masked.h"

static bool is_difference(const fx_model *input)
{
    return input && fx_is_difference(input);
}

/* The first case that applies. */
static fx_pipeline first_choice(const fx_output_facts *facts)
{
    const fx_packing *inherited = facts->unpacks ? fx_packing_of(facts->input) : NULL;
    if (facts->spec)
        return *facts->spec;
    if (facts->plan_path && fx_pipeline_masks(facts->planned)) /* Only uploads are masked. */
        return facts->base ? fx_masked_downloads(facts->planned)
                           : fx_pipeline_exact(facts->planned);
    if (facts->plan_path)
        return facts->base ? *facts->planned : *facts->planned_whole;
    if (inherited && !inherited->mixed)
        return inherited->recipe.pipeline;
    return facts->base || facts->has_map ? fx_pipeline_lossless(false)
                                         : (fx_pipeline){{fx_step_of(&fx_stage_none)}, .count = 1};
}

/* A lossy input is not to be changed a second time, so its settings fill those left open. */
static bool takes_settings_of_input(const fx_pipeline *pipeline, const fx_output_facts *facts)
{
    /* OpenFL reads its own layouts by the plan's settings, so there even a default is binding. */
    bool plan_binds = facts->plan_path && !facts->spec && pipeline->steps[0].stage->layout;
    bool changes_kind = is_difference(facts->input) != (facts->base != NULL);
    return facts->input && !plan_binds && !changes_kind;
}

/* What a lossy stage loses of a whole model is far more than a round changes. */
static bool would_bury_update(const fx_output_facts *facts)
{
    if (facts->is_average)
        return !facts->base && !facts->spec;
    return facts->unpacks && is_difference(facts->input);
}

fx_pipeline fx_output_pipeline(const fx_output_facts *facts)
{
    if (facts->format != &fx_format_pbuf)
        return (fx_pipeline){0};
    fx_pipeline pipeline = first_choice(facts);
    if (fx_pipeline_is_lossy(&pipeline) && !fx_pipeline_masks(&pipeline) &&
        would_bury_update(facts))
        pipeline = fx_pipeline_exact(&pipeline);
    if (takes_settings_of_input(&pipeline, facts))
        fx_carry_settings(&pipeline, facts->input);
    return pipeline;
}
