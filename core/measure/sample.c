/* Samples chunks by their size, since small tensors pack differently and are often of another
 * scale. Within each size, the chunks kept are scaled up to the bytes and the energy of all. */
#include "core/measure/sample.h"

#include "core/measure/statistics.h"
#include "core/model/walk.h"

enum { STRATA = 4, VALUES_IN_WHOLE = 1 << 21, VALUES_IN_STRATUM = 1 << 20 };

typedef struct {
    uint64_t values, chunks_seen;
    fx_sample_weight all, kept;
} stratum;

typedef struct {
    fx_sample *sample;
    bool whole;
    stratum strata[STRATA];
} sampler;

static stratum *stratum_of(sampler *s, uint64_t count)
{
    return &s->strata[(count >= 1024) + (count >= 16384) + (count >= FX_CHUNK_VALUES)];
}

static fx_status measure_energy(void *user, fx_chunk *chunk, fx_scratch *scratch, fx_error *err)
{
    (void)user, (void)scratch, (void)err;
    fx_statistics s = fx_statistics_of(chunk->values.data, chunk->tensor->dtype, chunk->count);
    double energy = s.finite && !fx_tensor_is_counter(chunk->tensor)
                        ? s.squares + s.mean * s.mean * (double)s.finite
                        : 0;
    fx_buf_append(&chunk->result, &energy, sizeof energy);
    return FX_OK;
}

static void tally(fx_sample_weight *total, const fx_chunk *chunk)
{
    total->size += (double)chunk->values.size;
    total->squares += fx_double_from_bits(fx_load(chunk->result.data, sizeof(double)));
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
        tally(&group->all, chunk);
        if (group->chunks_seen++ % stride != stride / 2)
            return FX_OK;
        tally(&group->kept, chunk);
        tensor.rank = 1;
        tensor.shape = &count;
    }
    fx_buf_append(values, chunk->values.data, chunk->values.size);
    FX_TRY(fx_buf_check(values, err));
    return s->whole && chunk->index ? FX_OK : fx_model_add(s->sample->model, &tensor, err);
}

static fx_status weigh(sampler *s, fx_error *err)
{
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
    FX_TRY(fx_walk(model, &(fx_visitor){measure_energy, keep_chunk, &s, NULL}, ctx, err));
    sample->model->round = model->round;
    sample->model->input = fx_input_over(fx_buf_span(&sample->values));
    return s.whole ? FX_OK : weigh(&s, err);
}

void fx_sample_release(fx_sample *sample)
{
    fx_model_free(sample->model);
    fx_buf_release(&sample->values);
}
