/* Builds pipelines and checks their settings. */
#include "pipelines/pipeline.h"

#include <fnmatch.h>
#include <math.h>
#include <strings.h>

fx_step fx_step_of(const fx_stage *stage)
{
    fx_step step = {.stage = stage};
    for (size_t i = 0; i < stage->setting_count; i++)
        step.values[i].number = stage->settings[i].fallback;
    return step;
}

static fx_status unknown_stage(const char *name, fx_error *err)
{
    fx_label nearest = fx_stage_suggest(name);
    fx_line known = {""};
    for (const fx_stage *const *stage = fx_stages; *stage; stage++)
        fx_line_add(&known, ", ", "%s", (*stage)->name);
    fx_error_set(err, "unknown pipeline '%.200s'", name);
    if (fx_stage_is_chain(name))
        fx_error_hint(err, "list the stages of one chain, without nesting another in it");
    else if (nearest.text[0])
        fx_error_hint(err, "did you mean '%s'?", nearest.text);
    else
        fx_error_hint(err, "the pipelines are %s", known.text);
    return FX_ERR_DATA;
}

static fx_status check_order(const fx_stage *before, const fx_stage *after, fx_error *err)
{
    if (!before->codec || !after->codec)
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 "use it alone, or chain 'quantize' or 'zstd' with 'encrypted'",
                                 "'%s' writes OpenFL's layout, and cannot be part of a chain",
                                 before->codec ? after->name : before->name);
    if (before == after)
        return fx_fail_with_hint(err, FX_ERR_DATA, "name each stage once",
                                 "'%s' is in the chain twice", after->name);
    if (after->masks || (before->masks && !after->encrypts))
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 "put 'masked' first, and only 'encrypted' after it",
                                 "'%s' cannot come after '%s': masks cancel only if every site "
                                 "codes alike, and they leave nothing to compress",
                                 after->name, before->name);
    if (before->codec->order > after->codec->order)
        return fx_fail_with_hint(err, FX_ERR_DATA, "the order is quantize, zstd, encrypted",
                                 "'%s' cannot come after '%s': %s", after->name, before->name,
                                 after->codec->order_reason);
    return FX_OK;
}

fx_status fx_pipeline_add(fx_pipeline *pipeline, const char *name, fx_step **step, fx_error *err)
{
    const fx_stage *stage = fx_stage_find(name);
    if (!stage)
        return unknown_stage(name, err);
    if (stage == &fx_stage_none && pipeline->count) {
        static const fx_step nothing = {.stage = &fx_stage_none};
        *step = (fx_step *)&nothing; /* It has no settings, so nothing is ever written to it. */
        return FX_OK;
    }
    if (pipeline->count && pipeline->steps[0].stage == &fx_stage_none)
        pipeline->count = 0;
    if (pipeline->count)
        FX_TRY(check_order(pipeline->steps[pipeline->count - 1].stage, stage, err));
    if (pipeline->count == FX_MAX_STEPS)
        return fx_fail_with_hint(err, FX_ERR_DATA, "leave one out",
                                 "the chain has more than the limit of %d stages", FX_MAX_STEPS);
    *step = &pipeline->steps[pipeline->count++];
    **step = fx_step_of(stage);
    return FX_OK;
}

fx_status fx_stage_find_setting(const fx_stage *stage, const char *name, const fx_setting **setting,
                                fx_error *err)
{
    fx_suggestion nearest = {.word = name};
    fx_line known = {""};
    for (size_t i = 0; i < stage->setting_count; i++) {
        *setting = &stage->settings[i];
        if (fx_streq(name, (*setting)->name))
            return FX_OK;
        fx_suggest(&nearest, (*setting)->name);
        fx_line_add(&known, ", ", "%s", (*setting)->name);
    }
    fx_error_set(err, "the pipeline '%s' has no setting '%.200s'", stage->name, name);
    if (nearest.best)
        fx_error_hint(err, "did you mean '%s'?", nearest.best);
    else
        fx_error_hint(err, "it takes %s", known.text[0] ? known.text : "no settings");
    return FX_ERR_DATA;
}

static fx_status wrong_value(const fx_setting *setting, const char *text, fx_error *err)
{
    if (setting->type == FX_SETTING_BOOLEAN)
        fx_error_set(err, "'%s' must be true or false, not '%.100s'", setting->name, text);
    else
        fx_error_set(err, "'%s' must be a %snumber from %s to %s, not '%.100s'", setting->name,
                     setting->type == FX_SETTING_INTEGER ? "whole " : "",
                     fx_format_number(setting->min).text, fx_format_number(setting->max).text,
                     text);
    fx_error_hint(err, "%s: %s", setting->name, setting->help);
    return FX_ERR_DATA;
}

fx_status fx_step_set_number(fx_step *step, const fx_setting *setting, double number, fx_error *err)
{
    if (!(number >= setting->min && number <= setting->max) ||
        (setting->type != FX_SETTING_NUMBER && number != floor(number)))
        return wrong_value(setting, fx_format_number(number).text, err);
    step->values[setting - step->stage->settings] = (fx_value){.given = true, .number = number};
    return FX_OK;
}

static bool parse_boolean(const char *text, double *number)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (size_t i = 0; i < FX_COUNT(words); i++) {
        *number = (double)(i % 2);
        if (strcasecmp(text, words[i]) == 0)
            return true;
    }
    return false;
}

/* A list grows by one item; any other setting is replaced. */
fx_status fx_step_set(fx_step *step, const fx_setting *setting, const char *text, fx_arena *arena,
                      fx_error *err)
{
    if (setting->type != FX_SETTING_TEXT && setting->type != FX_SETTING_LIST) {
        double number;
        if (!(setting->type == FX_SETTING_BOOLEAN ? parse_boolean : fx_parse_number)(text, &number))
            return wrong_value(setting, text, err);
        return fx_step_set_number(step, setting, number, err);
    }
    if (!text[0])
        return fx_fail_with_hint(err, FX_ERR_DATA, setting->help, "'%s' is empty", setting->name);

    fx_value *value = &step->values[setting - step->stage->settings];
    if (setting->type == FX_SETTING_TEXT)
        *value = (fx_value){0};
    const char **texts = fx_arena_grow(arena, value->texts, value->text_count, sizeof *texts);
    const char *copy = fx_arena_strdup(arena, text);
    if (!texts || !copy)
        return fx_out_of_memory(err);
    texts[value->text_count] = copy;
    *value = (fx_value){.given = true, .texts = texts, .text_count = value->text_count + 1};
    return FX_OK;
}

fx_status fx_step_check(const fx_step *step, fx_error *err)
{
    return step->stage->check ? step->stage->check(step, err) : FX_OK;
}

const fx_value *fx_step_value(const fx_step *step, const char *setting_name)
{
    for (size_t i = 0; i < step->stage->setting_count; i++)
        if (fx_streq(step->stage->settings[i].name, setting_name))
            return &step->values[i];
    return NULL;
}

const fx_value *fx_pipeline_value(const fx_pipeline *pipeline, const char *setting_name)
{
    const fx_value *value = NULL;
    for (size_t i = 0; !value && i < pipeline->count; i++)
        if (!pipeline->steps[i].stage->masks)
            value = fx_step_value(&pipeline->steps[i], setting_name);
    return value;
}

fx_dtype fx_pipeline_stored_dtype(const fx_pipeline *pipeline, fx_dtype dtype)
{
    for (const fx_step *step = pipeline->steps; step < pipeline->steps + pipeline->count; step++) {
        if (step->stage->layout)
            dtype = FX_F32;
        else if (step->stage->stored_dtype)
            dtype = step->stage->stored_dtype(step, dtype);
    }
    return dtype;
}

bool fx_pipeline_is_lossy(const fx_pipeline *pipeline)
{
    for (size_t i = 0; i < pipeline->count; i++)
        if (pipeline->steps[i].stage->lossy)
            return true;
    return false;
}

bool fx_pipeline_encrypts(const fx_pipeline *pipeline)
{
    return pipeline->count && pipeline->steps[pipeline->count - 1].stage->encrypts;
}

static fx_step without_narrowing(fx_step step)
{
    step.values[fx_step_value(&step, "narrow") - step.values] = (fx_value){0};
    return step;
}

bool fx_pipeline_has_globs(const fx_pipeline *pipeline)
{
    const fx_value *globs = fx_pipeline_value(pipeline, "exclude");
    return globs && globs->text_count;
}

fx_status fx_pipeline_check_globs(const fx_pipeline *pipeline, const fx_model *model, fx_error *err)
{
    const fx_value *globs = fx_pipeline_value(pipeline, "exclude");
    for (size_t i = 0; globs && i < globs->text_count; i++) {
        size_t at = 0;
        while (at < model->count && fnmatch(globs->texts[i], model->tensors[at].name, 0) != 0)
            at++;
        if (at == model->count)
            return fx_fail_with_hint(
                err, FX_ERR_DATA,
                FX_HINT("mend or remove it; a glob must match a whole name, such as '%s'",
                        model->count ? model->tensors->name : "fc.bias"),
                "the pipeline's 'exclude=%s' matches no tensor", globs->texts[i]);
    }
    return FX_OK;
}

fx_status fx_pipeline_check_rate(const fx_pipeline *pipeline, bool is_difference, bool has_residual,
                                 fx_error *err)
{
    const fx_value *bits = fx_pipeline_value(pipeline, "bits");
    if (!bits || bits->number > 1)
        return FX_OK;
    if (!is_difference && bits->number < 1)
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "raise 'bits', or pack a difference from a base",
            "few models survive having whole weights at under one bit a value");
    if (!has_residual && fx_pipeline_value(pipeline, "unbiased")->number != 0)
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "raise 'bits', leave out 'unbiased', or keep a residual",
            "'unbiased' gives more noise than signal at one bit a value or less");
    return FX_OK;
}

fx_pipeline fx_pipeline_lossless(bool encrypts)
{
    return (fx_pipeline){
        {fx_step_of(fx_stage_find("zstd")), fx_step_of(fx_stage_find("encrypted"))},
        .count = encrypts ? 2 : 1};
}

fx_pipeline fx_pipeline_exact(const fx_pipeline *pipeline)
{
    fx_pipeline exact = fx_pipeline_lossless(fx_pipeline_encrypts(pipeline));
    for (const fx_step *step = pipeline->steps; step < pipeline->steps + pipeline->count; step++) {
        if (step->stage->encrypts)
            exact.steps[1] = without_narrowing(*step);
        else if (step->stage == exact.steps[0].stage)
            exact.steps[0] = without_narrowing(*step);
    }
    return exact;
}
