/* Samples chunks by their size, since small tensors pack differently and are often of another
 * scale. Within each size, the chunks kept are scaled up to the bytes and the energy of all. */
#include "core/measure/sample.h"

#include "core/measure/fidelity.h"
#include "core/model/walk.h"

enum { STRATA = 4, VALUES_IN_WHOLE = 1 << 21, VALUES_IN_STRATUM = 1 << 20 };

typedef struct {
    uint64_t values, chunks_seen;
    fx_sample_weight all, kept;
} stratum;

typedef struct {
    stratum *group;
    size_t size;
    bool kept;
} origin;

typedef struct {
    fx_sample *sample;
    bool whole;
    stratum strata[STRATA];
    fx_buf fidelities, origins; /* An entry in each for every chunk, unless `whole`. */
} sampler;

static stratum *stratum_of(sampler *s, uint64_t count)
{
    return &s->strata[(count >= 1024) + (count >= 16384) + (count >= FX_CHUNK_VALUES)];
}

static fx_status measure_energy(void *user, fx_chunk *chunk, fx_scratch *scratch, fx_error *err)
{
    (void)user, (void)scratch, (void)err;
    const void *values = chunk->values.data;
    fx_dtype dtype = chunk->tensor->dtype;
    fx_fidelity own = fx_fidelity_of(values, dtype, values, dtype, chunk->count);
    fx_buf_append(&chunk->result, &own, sizeof own);
    return FX_OK;
}

static fx_status keep_chunk(void *user, const fx_chunk *chunk, fx_error *err)
{
    sampler *s = user;
    fx_buf *values = &s->sample->values;
    fx_tensor tensor = *chunk->tensor;
    uint64_t count = chunk->count;
    tensor.offset = values->size;
    if (!s->whole) {
        stratum *group = stratum_of(s, count);
        uint64_t stride = group->values / VALUES_IN_STRATUM + 1;
        origin from = {group, chunk->values.size, group->chunks_seen++ % stride == stride / 2};
        fx_buf_append(&s->origins, &from, sizeof from);
        fx_buf_append(&s->fidelities, chunk->result.data, chunk->result.size);
        if (!from.kept)
            return FX_OK;
        tensor.rank = 1;
        tensor.shape = &count;
    }
    fx_buf_append(values, chunk->values.data, chunk->values.size);
    FX_TRY(fx_buf_check(values, err));
    return s->whole && chunk->index ? FX_OK : fx_model_add(s->sample->model, &tensor, err);
}

static void tally(fx_sample_weight *total, size_t size, long double share)
{
    total->size += (double)size;
    total->squares += (double)share;
}

/* Sums each stratum's bytes, and its share of what counts as the model's signal. */
static fx_status tally_strata(sampler *s, fx_error *err)
{
    FX_TRY(fx_buf_check(&s->origins, err));
    FX_TRY(fx_buf_check(&s->fidelities, err));
    const origin *from = (const void *)s->origins.data;
    size_t count = s->origins.size / sizeof *from;
    fx_distance total, *counted = FX_NEW(&s->sample->model->arena, fx_distance, count);
    if (!counted)
        return fx_out_of_memory(err);
    FX_TRY(fx_fidelity_total(&total, counted, (const void *)s->fidelities.data, count, err));
    for (size_t i = 0; i < count; i++) {
        long double share = total.aa > 0 ? counted[i].aa / total.aa : 0;
        tally(&from[i].group->all, from[i].size, share);
        if (from[i].kept)
            tally(&from[i].group->kept, from[i].size, share);
    }
    return FX_OK;
}

static fx_status weigh(sampler *s, fx_error *err)
{
    FX_TRY(tally_strata(s, err));
    fx_model *model = s->sample->model;
    fx_sample_weight *weights = FX_NEW(&model->arena, fx_sample_weight, model->count);
    for (size_t i = 0; weights && i < model->count; i++) {
        const stratum *group = stratum_of(s, model->tensors[i].count);
        double by_size = group->kept.size > 0 ? group->all.size / group->kept.size : 1;
        weights[i] = (fx_sample_weight){
            by_size, group->kept.squares > 0 ? group->all.squares / group->kept.squares : by_size};
    }
    s->sample->weights = weights;
    return weights ? FX_OK : fx_out_of_memory(err);
}

fx_status fx_sample_take(fx_sample *sample, const fx_model *model, const fx_context *ctx,
                         fx_error *err)
{
    sampler s = {.sample = sample, .whole = fx_model_values(model) <= VALUES_IN_WHOLE};
    for (const fx_tensor *tensor = model->tensors; tensor < model->tensors + model->count;
         tensor++) {
        uint64_t rest = tensor->count % FX_CHUNK_VALUES;
        stratum_of(&s, FX_CHUNK_VALUES)->values += tensor->count - rest;
        stratum_of(&s, rest)->values += rest;
    }
    FX_TRY(fx_model_new(&sample->model, model->path, err));
    fx_status st = fx_walk(
        model, &(fx_visitor){.work = measure_energy, .finish = keep_chunk, .user = &s}, ctx, err);
    sample->model->round = model->round;
    sample->model->input = fx_input_over(fx_buf_span(&sample->values));
    if (st == FX_OK && !s.whole)
        st = weigh(&s, err);
    fx_buf_release(&s.fidelities);
    fx_buf_release(&s.origins);
    return st;
}

void fx_sample_release(fx_sample *sample)
{
    fx_model_free(sample->model);
    fx_buf_release(&sample->values);
}
