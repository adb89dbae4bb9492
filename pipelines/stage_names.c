/* The names that stages go by. */
#include <strings.h>

#include "pipelines/stage.h"

fx_label fx_stage_template(const fx_stage *stage)
{
    return fx_label_printf("%s.%s", stage->module ? "openfl.pipelines" : "fx_pipelines",
                           stage->class_name);
}

static bool goes_by(const fx_stage *stage, const char *name)
{
    /* Each tensor that travels alone looks its stages up, so a short name formats nothing. */
    if (!strchr(name, '.'))
        return strcasecmp(name, stage->name) == 0;
    if (fx_streq(name, fx_stage_template(stage).text))
        return true;
    return stage->module &&
           fx_streq(
               name,
               fx_label_printf("openfl.pipelines.%s.%s", stage->module, stage->class_name).text);
}

const fx_stage *fx_stage_find(const char *name)
{
    const fx_stage *const *stage = fx_stages;
    while (*stage && !goes_by(*stage, name))
        stage++;
    return *stage;
}

fx_label fx_stage_suggest(const char *name)
{
    const char *dot = strrchr(name, '.');
    fx_suggestion nearest = {.word = dot ? dot + 1 : name};
    fx_suggest(&nearest, "ChainPipeline");
    for (const fx_stage *const *stage = fx_stages; *stage; stage++) {
        fx_suggest(&nearest, (*stage)->name);
        fx_suggest(&nearest, (*stage)->class_name);
    }
    for (const fx_stage *const *stage = fx_stages; *stage; stage++) {
        if (nearest.best == (*stage)->name && !dot)
            return fx_label_printf("%s", nearest.best);
        if (nearest.best == (*stage)->name || nearest.best == (*stage)->class_name)
            return fx_stage_template(*stage);
    }
    return fx_label_printf("%s", nearest.best ? FX_CHAIN_TEMPLATE : "");
}

bool fx_stage_is_chain(const char *name)
{
    return strcasecmp(name, "chain") == 0 || fx_streq(name, FX_CHAIN_TEMPLATE);
}

bool fx_stage_is_custom(const char *name)
{
    return strchr(name, '.') && !fx_starts_with(name, "openfl.") &&
           !fx_starts_with(name, "fx_pipelines.");
}
