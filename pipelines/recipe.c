/* Writes and reads the list of stages that a packed tensor went through. */
#include "pipelines/recipe.h"

enum { MAX_STAGE_HEADER = UINT16_MAX };
/* Stands among the first stage's settings, under a number that no setting has. */
enum { METADATA_MARK = 255 };

fx_status fx_too_new(fx_error *err, const char *what, unsigned number)
{
    return fx_fail_with_hint(err, FX_ERR_DATA, "upgrade fx",
                             "it needs %s %u, which is newer than fx " FX_VERSION "; upgrade fx",
                             what, number);
}

static fx_status malformed_recipe(fx_error *err)
{
    return fx_reject(err, "its list of stages is malformed");
}

static fx_status parse_step(fx_recipe *recipe, fx_cursor *rest, fx_error *err)
{
    unsigned id = (unsigned)fx_take_number(rest, 1), version = (unsigned)fx_take_number(rest, 1);
    const fx_stage *const *stage = fx_stages;
    while (*stage && !((*stage)->codec && (*stage)->codec->id == id))
        stage++;
    if (rest->overrun || id == 0 || version == 0)
        return malformed_recipe(err);
    if (!*stage)
        return fx_too_new(err, "stage", id);
    if (version > (*stage)->codec->newest_version)
        return fx_too_new(err, fx_label_printf("'%s' version", (*stage)->name).text, version);

    fx_step *step;
    FX_TRY(fx_pipeline_add(&recipe->pipeline, (*stage)->name, &step, err));
    for (uint64_t settings = fx_take_number(rest, 1); settings; settings--) {
        size_t index = fx_take_number(rest, 1);
        double number = fx_double_from_bits(fx_take_number(rest, 8));
        recipe->has_metadata |= index == METADATA_MARK;
        /* Settings only inform: decoding needs none, so one that is new to us is passed over. */
        if (index < (*stage)->setting_count && (*stage)->settings[index].recorded)
            FX_TRY(fx_step_set_number(step, &(*stage)->settings[index], number, err));
    }
    recipe->versions[recipe->pipeline.count - 1] = version;
    recipe->headers[recipe->pipeline.count - 1] = fx_take(rest, fx_take_number(rest, 2));
    return fx_step_check(step, err);
}

fx_status fx_recipe_parse(fx_recipe *recipe, fx_span bytes, fx_error *err)
{
    *recipe = (fx_recipe){.bytes = bytes};
    fx_cursor rest = fx_cursor_over(bytes);
    do
        FX_TRY(parse_step(recipe, &rest, err));
    while (rest.left);
    return rest.overrun ? malformed_recipe(err) : FX_OK;
}

static bool is_recorded(const fx_step *step, size_t setting)
{
    return step->stage->settings[setting].recorded && step->values[setting].given;
}

fx_status fx_recipe_append(fx_buf *recipe, const fx_step *step, unsigned version, fx_span header,
                           bool marks_metadata, fx_error *err)
{
    const fx_stage *stage = step->stage;
    if (header.size > MAX_STAGE_HEADER)
        return fx_reject(err, "the header of '%s' takes %zu bytes; the limit is %d", stage->name,
                         header.size, MAX_STAGE_HEADER);
    size_t recorded = marks_metadata;
    for (size_t i = 0; i < stage->setting_count; i++)
        recorded += is_recorded(step, i);
    fx_buf_number(recipe, stage->codec->id, 1);
    fx_buf_number(recipe, version, 1);
    fx_buf_number(recipe, recorded, 1);
    for (size_t i = 0; i < stage->setting_count; i++) {
        if (is_recorded(step, i)) {
            fx_buf_number(recipe, i, 1);
            fx_buf_number(recipe, fx_double_bits(step->values[i].number), 8);
        }
    }
    if (marks_metadata) {
        fx_buf_number(recipe, METADATA_MARK, 1);
        fx_buf_number(recipe, fx_double_bits(1), 8);
    }
    fx_buf_number(recipe, header.size, 2);
    fx_buf_append(recipe, header.data, header.size);
    return fx_buf_check(recipe, err);
}
