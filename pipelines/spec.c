/* Reads and writes a SPEC: stages joined by '+', each `name` or `name:setting=value,...`. */
#include <ctype.h>

#include "pipelines/pipeline.h"

static char *trim(char *text)
{
    text += strspn(text, " \t");
    for (size_t end = strlen(text); end && isblank((unsigned char)text[end - 1]); end--)
        text[end - 1] = '\0';
    return text;
}

/* Cuts off the text before the next separator. No stage starts with a digit, so 1e+3 is safe. */
static char *split(char **rest, char separator)
{
    char *piece = *rest, *end = strchr(piece, separator);
    while (end && separator == '+' && isdigit((unsigned char)end[1]))
        end = strchr(end + 1, separator);
    *rest = end ? end + 1 : NULL;
    if (end)
        *end = '\0';
    return trim(piece);
}

static fx_status parse_setting(fx_step *step, char *text, fx_arena *arena, fx_error *err)
{
    const fx_setting *setting;
    FX_TRY(fx_stage_find_setting(step->stage, split(&text, '='), &setting, err));
    if (!text && setting->type != FX_SETTING_BOOLEAN)
        return fx_fail_with_hint(err, FX_ERR_DATA, "write it as name=value", "'%s' needs a value",
                                 setting->name);
    if (step->values[setting - step->stage->settings].given && setting->type != FX_SETTING_LIST)
        return fx_fail_with_hint(err, FX_ERR_DATA, "keep one", "'%s' is given twice",
                                 setting->name);
    return fx_step_set(step, setting, text ? trim(text) : "true", arena, err);
}

static fx_status parse_stages(fx_pipeline *pipeline, char *rest, fx_arena *arena, fx_error *err)
{
    while (rest) {
        char *settings = split(&rest, '+');
        fx_step *step;
        FX_TRY(fx_pipeline_add(pipeline, split(&settings, ':'), &step, err));
        while (settings)
            FX_TRY(parse_setting(step, split(&settings, ','), arena, err));
        FX_TRY(fx_step_check(step, err));
    }
    return FX_OK;
}

fx_status fx_pipeline_parse(fx_pipeline *pipeline, const char *spec, fx_arena *arena, fx_error *err)
{
    char *copy = fx_arena_strdup(arena, spec);
    if (!copy)
        return fx_out_of_memory(err);
    *pipeline = (fx_pipeline){0};
    fx_status st = parse_stages(pipeline, copy, arena, err);
    return st == FX_ERR_DATA ? FX_ERR_USAGE : st;
}

static fx_status parse_words(fx_pipeline *pipeline, const char *const *words, fx_arena *arena,
                             fx_error *err)
{
    if (!*words)
        return fx_fail_with_hint(err, FX_ERR_DATA, "list them as 'stages'",
                                 "the pipeline has no stages");
    while (*words) {
        fx_step *step;
        FX_TRY(fx_pipeline_add(pipeline, *words++, &step, err));
        for (; *words && strchr(*words, '='); words++) {
            char *copy = fx_arena_strdup(arena, *words);
            FX_TRY(copy ? parse_setting(step, copy, arena, err) : fx_out_of_memory(err));
        }
        FX_TRY(fx_step_check(step, err));
    }
    return FX_OK;
}

fx_status fx_pipeline_parse_words(fx_pipeline *pipeline, const char *const *words, fx_arena *arena,
                                  fx_error *err)
{
    *pipeline = (fx_pipeline){0};
    fx_status st = parse_words(pipeline, words, arena, err);
    return st == FX_ERR_DATA ? FX_ERR_USAGE : st;
}

fx_label fx_setting_label(const fx_setting *setting, double number)
{
    if (setting->type == FX_SETTING_BOOLEAN)
        return fx_label_printf(number != 0 ? "true" : "false");
    return fx_format_number(number);
}

static fx_line describe(const fx_pipeline *pipeline, bool with_settings)
{
    fx_line spec = {""};
    for (const fx_step *step = pipeline->steps; step < pipeline->steps + pipeline->count; step++) {
        fx_line_add(&spec, "+", "%s", step->stage->name);
        const char *separator = ":";
        for (size_t i = 0; with_settings && i < step->stage->setting_count; i++) {
            const fx_setting *setting = &step->stage->settings[i];
            if (!step->values[i].given || step->values[i].texts)
                continue;
            fx_line_add(&spec, separator, "%s=%s", setting->name,
                        fx_setting_label(setting, step->values[i].number).text);
            separator = ",";
        }
    }
    return spec;
}

fx_line fx_pipeline_spec(const fx_pipeline *pipeline)
{
    return describe(pipeline, true);
}

fx_line fx_pipeline_name(const fx_pipeline *pipeline)
{
    return describe(pipeline, false);
}
