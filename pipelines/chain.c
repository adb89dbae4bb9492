/* Runs codecs in sequence. */
#include "pipelines/chain.h"

#include <stdatomic.h>
#include <stdlib.h>

struct fx_chain {
    atomic_size_t holders;
    const fx_pipeline *pipeline;
    unsigned versions[FX_MAX_STEPS];
    void *states[FX_MAX_STEPS];
};

static fx_status begin_step(fx_chain *chain, size_t i, const fx_codec_env *env, fx_buf *recipe,
                            fx_error *err)
{
    const fx_step *step = &chain->pipeline->steps[i];
    const fx_codec *codec = step->stage->codec;
    chain->versions[i] =
        !env->base && codec->whole_version ? codec->whole_version : codec->newest_version;
    fx_buf header = {0};
    fx_status st = codec->begin ? codec->begin(step, env, &header, &chain->states[i], err) : FX_OK;
    if (st == FX_OK)
        st = fx_buf_check(&header, err);
    if (st == FX_OK)
        st = fx_recipe_append(recipe, step, chain->versions[i], fx_buf_span(&header),
                              i == 0 && env->has_metadata, err);
    fx_buf_release(&header);
    return st;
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
        FX_TRY(begin_step(*chain, i, env, recipe, err));
    return FX_OK;
}

fx_status fx_chain_resume(fx_chain **chain, const fx_recipe *recipe, const fx_codec_env *env,
                          fx_error *err)
{
    FX_TRY(allocate(chain, &recipe->pipeline, err));
    for (size_t i = 0; i < recipe->pipeline.count; i++) {
        const fx_codec *codec = recipe->pipeline.steps[i].stage->codec;
        (*chain)->versions[i] = recipe->versions[i];
        if (codec->resume)
            FX_TRY(codec->resume(recipe->headers[i], recipe->versions[i], env, &(*chain)->states[i],
                                 err));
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

/* Fills in the part of `coding` that is the step's, and returns its codec. */
static const fx_codec *enter_step(const fx_chain *chain, size_t i, fx_coding *coding)
{
    coding->step = &chain->pipeline->steps[i];
    coding->version = chain->versions[i];
    coding->state = chain->states[i];
    coding->has_values = i == 0;
    return coding->step->stage->codec;
}

/* Without a destination, the output goes to scratch memory. `data` then moves on to the output. */
static fx_status run_step(const fx_chain *chain, size_t i, bool forward, fx_coding coding,
                          fx_span *data, const fx_room *destination, fx_error *err)
{
    fx_room out = {.capacity = fx_difference_bound(fx_chunk_size(coding.tensor, coding.index))};
    if (destination)
        out = *destination;
    else
        out.data = fx_scratch_push(coding.scratch, out.capacity);
    if (!out.data)
        return fx_out_of_memory(err);

    const fx_codec *codec = enter_step(chain, i, &coding);
    fx_scratch_level mark = fx_scratch_mark(coding.scratch);
    FX_TRY((forward ? codec->forward : codec->backward)(&coding, *data, &out, err));
    fx_scratch_rewind(coding.scratch, mark);
    *data = (fx_span){out.data, out.size};
    return FX_OK;
}

static size_t later_overhead(const fx_chain *chain)
{
    size_t overhead = 0;
    for (size_t i = 1; i < chain->pipeline->count; i++)
        overhead += chain->pipeline->steps[i].stage->codec->overhead;
    return overhead;
}

bool fx_chain_wants_survey(const fx_chain *chain)
{
    return chain->pipeline->steps[0].stage->codec->survey && chain->states[0];
}

fx_status fx_chain_survey(const fx_chain *chain, fx_coding coding, fx_span values, fx_error *err)
{
    const fx_codec *codec = enter_step(chain, 0, &coding);
    coding.overhead += later_overhead(chain);
    return codec->survey(&coding, values, err);
}

fx_status fx_chain_settle(fx_chain *chain, fx_error *err)
{
    return chain->pipeline->steps[0].stage->codec->settle(chain->states[0], err);
}

fx_status fx_chain_ready(fx_chain *chain, size_t first, size_t *end, fx_error *err)
{
    return chain->pipeline->steps[0].stage->codec->ready(chain->states[0], first, end, err);
}

fx_status fx_chain_forward(const fx_chain *chain, fx_coding coding, fx_span values, fx_room *out,
                           fx_error *err)
{
    size_t count = chain->pipeline->count;
    coding.overhead += later_overhead(chain);
    for (size_t i = 0; i < count; i++)
        FX_TRY(run_step(chain, i, true, coding, &values, i + 1 == count ? out : NULL, err));
    out->size = values.size;
    return FX_OK;
}

fx_status fx_chain_forward_rest(const fx_chain *chain, fx_coding coding, fx_span data, fx_room *out,
                                fx_error *err)
{
    /* Each later stage needs room to grow, and a file can claim more than a stage ever stores. */
    size_t size = fx_chunk_size(coding.tensor, coding.index);
    if (data.size > size + (coding.base ? FX_FACTOR_ROOM * size : 0) + FX_CODEC_GROWTH)
        return fx_reject(err, "a chunk of it is larger than its values can become");
    for (size_t i = 1; i < chain->pipeline->count; i++)
        FX_TRY(run_step(chain, i, true, coding, &data, NULL, err));
    memcpy(out->data, data.data, data.size);
    out->size = data.size;
    return FX_OK;
}

fx_status fx_chain_backward_rest(const fx_chain *chain, fx_coding coding, fx_span *data,
                                 fx_error *err)
{
    for (size_t i = chain->pipeline->count; i-- > 1;)
        FX_TRY(run_step(chain, i, false, coding, data, NULL, err));
    return FX_OK;
}

fx_status fx_chain_backward(const fx_chain *chain, fx_coding coding, fx_span stored, void *values,
                            fx_error *err)
{
    fx_room out = {.data = values, .capacity = fx_chunk_size(coding.tensor, coding.index)};
    FX_TRY(fx_chain_backward_rest(chain, coding, &stored, err));
    FX_TRY(run_step(chain, 0, false, coding, &stored, &out, err));
    if (stored.size != out.capacity)
        return fx_reject(err, "it decodes to %zu bytes, where its shape needs %zu", stored.size,
                         out.capacity);
    return FX_OK;
}

static fx_status run_cipher(const fx_chain *chain, bool forward, fx_coding coding, fx_span in,
                            fx_room *out, fx_error *err)
{
    if (!fx_pipeline_encrypts(chain->pipeline)) {
        out->size = in.size;
        memcpy(out->data, in.data, in.size);
        return FX_OK;
    }
    const fx_codec *codec = enter_step(chain, chain->pipeline->count - 1, &coding);
    coding.has_values = false;
    return (forward ? codec->forward : codec->backward)(&coding, in, out, err);
}

fx_status fx_chain_seal(const fx_chain *chain, fx_coding coding, fx_span in, fx_room *out,
                        fx_error *err)
{
    return run_cipher(chain, true, coding, in, out, err);
}

fx_status fx_chain_unseal(const fx_chain *chain, fx_coding coding, fx_span in, fx_room *out,
                          fx_error *err)
{
    return run_cipher(chain, false, coding, in, out, err);
}

const void *fx_chain_last_state(const fx_chain *chain)
{
    return chain->states[chain->pipeline->count - 1];
}
