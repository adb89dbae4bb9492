/* Runs codecs in sequence, and records which they were. fx-pbuf(5) gives the recipe's layout. */
#include "pipelines/chain.h"

#include <stdatomic.h>
#include <stdlib.h>

struct fx_chain {
    atomic_size_t holders;
    const fx_pipeline *pipeline;
    void *states[FX_MAX_STEPS];
};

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
    if (version > (*stage)->codec->version)
        return fx_too_new(err, fx_label_printf("'%s' version", (*stage)->name).text, version);

    fx_step *step;
    FX_TRY(fx_pipeline_add(&recipe->pipeline, (*stage)->name, &step, err));
    for (uint64_t settings = fx_take_number(rest, 1); settings; settings--) {
        size_t index = fx_take_number(rest, 1);
        double number = fx_double_from_bits(fx_take_number(rest, 8));
        /* Settings only inform: decoding needs none, so one that is new to us is passed over. */
        if (index < (*stage)->setting_count && (*stage)->settings[index].recorded)
            FX_TRY(fx_step_set_number(step, &(*stage)->settings[index], number, err));
    }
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

static fx_status begin_step(const fx_step *step, const fx_codec_env *env, fx_buf *recipe,
                            void **state, fx_error *err)
{
    const fx_stage *stage = step->stage;
    size_t recorded = 0;
    for (size_t i = 0; i < stage->setting_count; i++)
        recorded += stage->settings[i].recorded && step->values[i].given;
    fx_buf_number(recipe, stage->codec->id, 1);
    fx_buf_number(recipe, stage->codec->version, 1);
    fx_buf_number(recipe, recorded, 1);
    for (size_t i = 0; i < stage->setting_count; i++) {
        if (stage->settings[i].recorded && step->values[i].given) {
            fx_buf_number(recipe, i, 1);
            fx_buf_number(recipe, fx_double_bits(step->values[i].number), 8);
        }
    }

    fx_buf_number(recipe, 0, 2);
    size_t header_start = recipe->size;
    if (stage->codec->begin)
        FX_TRY(stage->codec->begin(step, env, recipe, state, err));
    FX_TRY(fx_buf_check(recipe, err));
    fx_store(recipe->data + header_start - 2, recipe->size - header_start, 2);
    return FX_OK;
}

static fx_status allocate(fx_chain **chain, const fx_pipeline *pipeline, fx_error *err)
{
    *chain = calloc(1, sizeof **chain);
    if (!*chain)
        return fx_out_of_memory(err);
    atomic_init(&(*chain)->holders, 1);
    (*chain)->pipeline = pipeline;
    return FX_OK;
}

fx_status fx_chain_begin(fx_chain **chain, const fx_pipeline *pipeline, const fx_codec_env *env,
                         fx_buf *recipe, fx_error *err)
{
    FX_TRY(allocate(chain, pipeline, err));
    for (size_t i = 0; i < pipeline->count; i++)
        FX_TRY(begin_step(&pipeline->steps[i], env, recipe, &(*chain)->states[i], err));
    return FX_OK;
}

fx_status fx_chain_resume(fx_chain **chain, const fx_recipe *recipe, const fx_codec_env *env,
                          fx_error *err)
{
    FX_TRY(allocate(chain, &recipe->pipeline, err));
    for (size_t i = 0; i < recipe->pipeline.count; i++) {
        const fx_codec *codec = recipe->pipeline.steps[i].stage->codec;
        if (codec->resume)
            FX_TRY(codec->resume(recipe->headers[i], env, &(*chain)->states[i], err));
    }
    return FX_OK;
}

fx_chain *fx_chain_hold(fx_chain *chain)
{
    atomic_fetch_add(&chain->holders, 1);
    return chain;
}

void fx_chain_drop(fx_chain *chain)
{
    if (!chain || atomic_fetch_sub(&chain->holders, 1) > 1)
        return;
    for (size_t i = 0; i < chain->pipeline->count; i++)
        if (chain->states[i])
            chain->pipeline->steps[i].stage->codec->end(chain->states[i]);
    free(chain);
}

/* Without a destination, the output goes to scratch memory. `data` then moves on to the output. */
static fx_status run_step(const fx_chain *chain, size_t i, bool forward, fx_coding coding,
                          fx_span *data, const fx_room *destination, fx_error *err)
{
    fx_room out = {.capacity = fx_chain_bound(fx_chunk_size(coding.tensor, coding.index))};
    if (destination)
        out = *destination;
    else
        out.data = fx_scratch_push(coding.scratch, out.capacity);
    if (!out.data)
        return fx_out_of_memory(err);

    coding.step = &chain->pipeline->steps[i];
    coding.state = chain->states[i];
    coding.has_values = i == 0;
    const fx_codec *codec = coding.step->stage->codec;
    size_t depth = coding.scratch->depth;
    FX_TRY((forward ? codec->forward : codec->backward)(&coding, *data, &out, err));
    coding.scratch->depth = depth;
    *data = (fx_span){out.data, out.size};
    return FX_OK;
}

fx_status fx_chain_forward(const fx_chain *chain, fx_coding coding, fx_span values, fx_room *out,
                           fx_error *err)
{
    size_t count = chain->pipeline->count;
    for (size_t i = 1; i < count; i++)
        coding.overhead += chain->pipeline->steps[i].stage->codec->overhead;
    for (size_t i = 0; i < count; i++)
        FX_TRY(run_step(chain, i, true, coding, &values, i + 1 == count ? out : NULL, err));
    out->size = values.size;
    return FX_OK;
}

fx_status fx_chain_backward(const fx_chain *chain, fx_coding coding, fx_span stored, void *values,
                            fx_error *err)
{
    fx_room out = {.data = values, .capacity = fx_chunk_size(coding.tensor, coding.index)};
    for (size_t i = chain->pipeline->count; i--;)
        FX_TRY(run_step(chain, i, false, coding, &stored, i == 0 ? &out : NULL, err));
    if (stored.size != out.capacity)
        return fx_reject(err, "it decodes to %zu bytes, where its shape needs %zu", stored.size,
                         out.capacity);
    return FX_OK;
}
