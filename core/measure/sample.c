/* Samples chunks by their size, since small tensors pack differently and are often of another
 * scale. So do whole numbers, such as masks. Within each stratum, the chunks kept are scaled up to
 * the bytes and the energy of all. */
#include "core/measure/sample.h"

#include <inttypes.h>

#include "core/base/limits.h"
#include "core/measure/fidelity.h"
#include "core/model/counterpart.h"
#include "core/model/walk.h"

/* A small model is its own sample. Of a larger one, each stratum gives a share. */
enum { VALUES_IN_WHOLE = 1 << 21, VALUES_IN_STRATUM = 1 << 20 };
/* Chunks are tiny, small, medium or full. */
enum { SIZES = 4, LEAST_SMALL = 1024, LEAST_MEDIUM = 16384 };
enum { LEAST_ROWS = 4 }; /* Cutting fewer out of a chunk could drop half of it. */

typedef struct {
    bool has_kept;
    fx_sample_weight all, kept;
} stratum;

typedef struct {
    stratum *group;
    size_t size, kept_size;
    bool kept;
} origin;

typedef struct {
    fx_sample *sample;
    fx_model *model, *base; /* The sample's. */
    const fx_tensor *last_kept;
    bool whole, keeps_firsts;
    uint64_t values[SIZES], chunks_seen[SIZES];
    stratum fractions[SIZES], whole_numbers[SIZES];
    fx_buf fidelities, origins; /* An entry in each for every chunk, unless `whole`. */
} sampler;

static int size_of(uint64_t count)
{
    return (count >= LEAST_SMALL) + (count >= LEAST_MEDIUM) + (count >= FX_CHUNK_VALUES);
}

static fx_status measure_energy(void *user, fx_chunk *chunk, fx_scratch *scratch, fx_error *err)
{
    (void)user, (void)scratch, (void)err;
    const void *values = chunk->values.data;
    fx_dtype dtype = chunk->tensor->dtype;
    fx_fidelity own = fx_fidelity_of_update(values, chunk->tensor, values, dtype,
                                            chunk->peer_values.data, chunk->count);
    fx_buf_append(&chunk->result, &own, sizeof own);
    return FX_OK;
}

/* Adds a chunk's values to one side of the sample, as a new `tensor` unless that is NULL. */
static fx_status keep(fx_model *side, fx_buf *store, fx_tensor *tensor, fx_span values,
                      fx_error *err)
{
    if (tensor) {
        tensor->offset = store->size;
        FX_TRY(fx_model_add(side, tensor, err));
    }
    fx_buf_append(store, values.data, values.size);
    return fx_buf_check(store, err);
}

static fx_status keep_sides(sampler *s, const fx_chunk *chunk, fx_tensor *tensor, size_t start,
                            size_t size, fx_error *err)
{
    if (chunk->peer && fx_counterpart_exists(chunk->peer))
        FX_TRY(keep(s->base, &s->sample->base_values, tensor,
                    (fx_span){chunk->peer_values.data + start, size}, err));
    return keep(s->model, &s->sample->values, tensor, (fx_span){chunk->values.data + start, size},
                err);
}

/* Keeps a chunk of a longer tensor as a tensor of its whole rows, since a coder may go by rows and
 * columns. With too few of them it is kept as one run. */
static fx_status keep_rows(sampler *s, const fx_chunk *chunk, size_t *kept_size, fx_error *err)
{
    fx_tensor tensor = *chunk->tensor;
    uint64_t shape[FX_MAX_RANK], row = tensor.count / tensor.shape[0];
    memcpy(shape, tensor.shape, tensor.rank * sizeof *shape);
    if (chunk->count / row < LEAST_ROWS)
        tensor.rank = row = 1;
    size_t skipped = (row - chunk->index * FX_CHUNK_VALUES % row) % row;
    shape[0] = (chunk->count - skipped) / row;
    tensor.shape = shape;

    fx_label name =
        fx_label_printf("chunk %" PRIu64 " of tensor %zu", chunk->index, chunk->position);
    if (s->last_kept == chunk->tensor)
        tensor.name = name.text; /* No name may occur twice. */
    s->last_kept = chunk->tensor;

    size_t width = fx_dtype_size(tensor.dtype);
    *kept_size = shape[0] * row * width;
    return keep_sides(s, chunk, &tensor, skipped * width, *kept_size, err);
}

static fx_status keep_chunk(void *user, const fx_chunk *chunk, fx_error *err)
{
    sampler *s = user;
    fx_tensor tensor = *chunk->tensor;
    size_t size = chunk->values.size;
    if (s->whole)
        return keep_sides(s, chunk, chunk->index ? NULL : &tensor, 0, size, err);

    const fx_fidelity *own = (const void *)chunk->result.data;
    int kind = size_of(chunk->count);
    stratum *group = own->has_fractions ? &s->fractions[kind] : &s->whole_numbers[kind];
    uint64_t stride = s->values[kind] / VALUES_IN_STRATUM + 1;
    origin from = {group, size, size, s->chunks_seen[kind]++ % stride == stride / 2};
    /* A stratum may be too small to have a turn. That of whole numbers often is. */
    from.kept |= !group->has_kept && (!own->has_fractions || s->keeps_firsts);
    group->has_kept |= from.kept;
    if (from.kept)
        FX_TRY(fx_tensor_chunks(&tensor) == 1 ? keep_sides(s, chunk, &tensor, 0, size, err)
                                              : keep_rows(s, chunk, &from.kept_size, err));
    fx_buf_append(&s->origins, &from, sizeof from);
    fx_buf_append(&s->fidelities, chunk->result.data, chunk->result.size);
    return FX_OK;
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
    fx_distance total, *counted = FX_NEW(&s->model->arena, fx_distance, count);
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
    fx_model *model = s->model;
    fx_sample_weight *weights = FX_NEW(&model->arena, fx_sample_weight, model->count);
    const origin *from = (const void *)s->origins.data;
    for (size_t i = 0; weights && i < model->count; i++, from++) {
        while (!from->kept)
            from++;
        const stratum *group = from->group;
        double uncut = from->kept_size ? (double)from->size / (double)from->kept_size : 1;
        double by_size = group->kept.size > 0 ? group->all.size / group->kept.size : 1;
        double by_energy =
            group->kept.squares > 0 ? group->all.squares / group->kept.squares : by_size;
        weights[i] = (fx_sample_weight){by_size * uncut, by_energy * uncut};
    }
    s->sample->weights = weights;
    return weights ? FX_OK : fx_out_of_memory(err);
}

static fx_status start_side(fx_model **side, const fx_model **shown, const fx_model *source,
                            fx_error *err)
{
    FX_TRY(fx_model_new(side, source->path, err));
    (*side)->has_round = source->has_round;
    (*side)->round = source->round;
    *shown = *side;
    return FX_OK;
}

static fx_status gather(sampler *s, const fx_model *model, const fx_model *base,
                        const fx_context *ctx, fx_error *err)
{
    fx_sample *sample = s->sample;
    FX_TRY(start_side(&s->model, &sample->model, model, err));
    if (base)
        FX_TRY(start_side(&s->base, &sample->base, base, err));

    fx_model *lined_up = NULL;
    fx_status st = base ? fx_counterpart_new(&lined_up, model, base, err) : FX_OK;
    if (st == FX_OK)
        st = fx_walk(model, &(fx_visitor){measure_energy, keep_chunk, s, .peer = lined_up}, ctx,
                     err);
    fx_model_free(lined_up);
    FX_TRY(st);

    s->model->input = fx_input_over(fx_buf_span(&sample->values));
    if (!base)
        return FX_OK;
    s->base->input = fx_input_over(fx_buf_span(&sample->base_values));
    return fx_model_index_names(s->base, err);
}

static bool missed_a_stratum(const sampler *s)
{
    for (size_t i = 0; i < SIZES; i++)
        if (s->fractions[i].all.size > 0 && !s->fractions[i].has_kept)
            return true;
    return false;
}

static fx_status take(fx_sample *sample, const fx_model *model, const fx_model *base,
                      bool keeps_firsts, const fx_context *ctx, fx_error *err)
{
    sampler s = {.sample = sample,
                 .keeps_firsts = keeps_firsts,
                 .whole = fx_model_values(model) <= VALUES_IN_WHOLE};
    for (const fx_tensor *tensor = model->tensors; tensor < model->tensors + model->count;
         tensor++) {
        uint64_t rest = tensor->count % FX_CHUNK_VALUES;
        s.values[size_of(FX_CHUNK_VALUES)] += tensor->count - rest;
        s.values[size_of(rest)] += rest;
    }
    fx_status st = gather(&s, model, base, ctx, err);
    if (st == FX_OK && !s.whole)
        st = weigh(&s, err);
    fx_buf_release(&s.fidelities);
    fx_buf_release(&s.origins);
    if (st != FX_OK || !missed_a_stratum(&s))
        return st;
    fx_sample_release(sample);
    *sample = (fx_sample){0};
    return take(sample, model, base, true, ctx, err);
}

fx_status fx_sample_take(fx_sample *sample, const fx_model *model, const fx_model *base,
                         const fx_context *ctx, fx_error *err)
{
    return take(sample, model, base, false, ctx, err);
}

void fx_sample_release(fx_sample *sample)
{
    fx_model_free((fx_model *)sample->model);
    fx_model_free((fx_model *)sample->base);
    fx_buf_release(&sample->base_values);
    fx_buf_release(&sample->values);
}
