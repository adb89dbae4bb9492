/* An optimizer's step as models: each read works out a chunk's whole step, and keeps a part. */
#include "pipelines/rounds/step/step.h"

#include <math.h>

#include "core/kernels/kernels.h"
#include "core/model/cast.h"
#include "core/model/metadata.h"
#include "core/model/roles.h"
#include "core/model/ties.h"

/* What a step works with. The moments come first, under their own numbers. */
enum { VALUES = FX_MAX_MOMENTS, BASE, PARTS };

typedef struct {
    fx_step_request of;
    const fx_updates *updates;
    size_t part; /* The one that this model gives. */
} step_state;

typedef struct {
    fx_reader reader;
    fx_reader *sources[PARTS]; /* NULL for zeros. That of the values is the aggregate's. */
} step_reader;

/* A variance that no role has given away must still not be stepped below zero. */
static bool may_be_variance(const fx_tensor *tensor, const double *base, size_t count)
{
    if (!fx_tensor_is_vector(tensor) || !fx_dtype_is_float(tensor->dtype))
        return false;
    bool has_positive = false;
    for (size_t i = 0; i < count; i++) {
        if (base[i] < 0)
            return false;
        has_positive |= base[i] > 0;
    }
    return has_positive;
}

/* Turns the average into the new values, and the old moments into the new ones. */
static void take_step(const fx_step_request *of, bool stays_positive, double *const parts[PARTS],
                      size_t count)
{
    double *m = parts[FX_FIRST_MOMENT], *v = parts[FX_SECOND_MOMENT], *values = parts[VALUES];
    for (size_t i = 0; i < count; i++) {
        double base = parts[BASE][i], average = values[i];
        if (!isfinite(base) || !isfinite(average))
            continue;
        double moved = base + of->optimizer->move(of->settings, average - base, &m[i], &v[i]);
        values[i] = stays_positive && moved <= 0 && average >= 0 ? average : moved;
        if (!isfinite(moved))
            values[i] = NAN;
    }
}

/* An infinity that the sites agree on is in `wide` already, and a failed step is NaN there. */
static bool fits(const double *wide, const void *values, fx_dtype dtype, size_t count)
{
    double block[FX_BLOCK];
    fx_blocks blocks = fx_blocks_over(values, dtype, count);
    for (; (count = fx_blocks_next(&blocks, block)); wide += count) {
        if (fx_kernel()->all_finite(block, count))
            continue;
        for (size_t i = 0; i < count; i++)
            if (!isfinite(block[i]) && block[i] != wide[i])
                return false;
    }
    return true;
}

static fx_status read_stepped(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                              fx_error *err)
{
    fx_reader **sources = ((step_reader *)reader)->sources;
    const step_state *state = reader->model->state;
    size_t count = fx_chunk_values(reader->tensor, chunk);
    fx_dtype dtype = fx_real_parts(reader->tensor->dtype, &count);
    double *room = fx_scratch_push(scratch, PARTS * count * sizeof *room), *parts[PARTS];
    if (!room)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < PARTS; i++) {
        parts[i] = room + i * count;
        if (!sources[i])
            memset(parts[i], 0, count * sizeof *room);
        else if (i != VALUES)
            FX_TRY(fx_reader_read_doubles(sources[i], chunk, parts[i], scratch, err));
    }
    FX_TRY(fx_aggregate_read_unrounded(sources[VALUES], chunk, parts[VALUES], scratch, err));

    take_step(&state->of, may_be_variance(reader->tensor, parts[BASE], count), parts, count);
    fx_cast(values, dtype, parts[state->part], FX_F64, count);
    if (fits(parts[state->part], values, dtype, count))
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA, "lower the learning rate, or clip the updates",
                             "the step of %s takes tensor '%s' beyond what %s can hold",
                             state->of.optimizer->name, reader->tensor->name, fx_dtype_name(dtype));
}

static fx_status read_unstepped(fx_reader *reader, uint64_t chunk, void *values,
                                fx_scratch *scratch, fx_error *err)
{
    fx_reader *average = ((step_reader *)reader)->sources[VALUES];
    if (average)
        return fx_reader_read(average, chunk, values, scratch, err);
    memset(values, 0, fx_chunk_size(reader->tensor, chunk));
    return FX_OK;
}

static void release_reader(fx_reader *reader)
{
    for (size_t i = 0; i < PARTS; i++)
        fx_reader_free(((step_reader *)reader)->sources[i]);
}

static fx_status open_source(fx_reader *reader, size_t part, const fx_model *model, fx_error *err)
{
    fx_reader **source = &((step_reader *)reader)->sources[part];
    const fx_tensor *tensor = model ? fx_model_find(model, reader->tensor->name) : NULL;
    return tensor ? fx_reader_open_source(reader, source, model, tensor, err) : FX_OK;
}

static fx_status open_reader(fx_reader *reader, fx_error *err)
{
    const step_state *state = reader->model->state;
    bool is_stepped =
        fx_updates_is_weight(state->updates, (size_t)(reader->tensor - reader->model->tensors));
    reader->read = is_stepped ? read_stepped : read_unstepped;
    reader->release = release_reader;
    if (is_stepped || state->part == VALUES)
        FX_TRY(open_source(reader, VALUES, state->of.aggregate, err));
    if (!is_stepped)
        return FX_OK;
    for (size_t i = 0; i < state->of.optimizer->moments; i++)
        FX_TRY(open_source(reader, i, state->of.moments[i], err));
    return open_source(reader, BASE, state->of.base, err);
}

static const fx_model_class step_class = {
    .reader_size = sizeof(step_reader), .open = open_reader, .is_derived = true};

static fx_status fill_model(fx_model *model, step_state state, fx_error *err)
{
    const fx_model *aggregate = state.of.aggregate;
    model->class = &step_class;
    model->state = fx_arena_copy(&model->arena, &state, sizeof state);
    if (!model->state)
        return fx_out_of_memory(err);
    model->has_round = aggregate->has_round;
    model->round = aggregate->round;
    fx_metadata_share(model, aggregate);
    for (size_t t = 0; t < aggregate->count; t++) {
        fx_tensor tensor = aggregate->tensors[t];
        if (state.part != VALUES)
            tensor.dtype = fx_dtype_is_complex(tensor.dtype) ? FX_C64 : FX_F32;
        FX_TRY(fx_model_add(model, &tensor, err));
    }
    return fx_model_index_names(model, err);
}

fx_status fx_server_step_init(fx_server_step *step, const fx_step_request *request,
                              const fx_context *ctx, fx_error *err)
{
    *step = (fx_server_step){0};
    step_state state = {*request, .part = VALUES};
    FX_TRY(fx_aggregate_updates(request->aggregate, &state.updates, ctx, err));
    if (!fx_updates_has_weights(state.updates))
        return fx_fail_with_hint(
            err, FX_ERR_DATA, FX_HINT("name the weights with %s GLOB=weight", fx_option("role")),
            "the sites have only whole numbers and statistics, so %s has no weight to step",
            request->optimizer->name);
    FX_TRY(fx_model_new(&step->model, request->aggregate->path, err));
    FX_TRY(fill_model(step->model, state, err));
    const fx_model *inputs[] = {request->aggregate, request->base,
                                request->moments[FX_FIRST_MOMENT],
                                request->moments[FX_SECOND_MOMENT]};
    FX_TRY(fx_model_inherit_ties(step->model, inputs, FX_COUNT(inputs), ctx, err));
    for (state.part = 0; state.part < request->optimizer->moments; state.part++) {
        FX_TRY(fx_model_new(&step->moments[state.part], "the optimizer's moments", err));
        FX_TRY(fill_model(step->moments[state.part], state, err));
        step->moments[state.part]->twins = step->model->twins;
    }
    return FX_OK;
}

void fx_server_step_release(fx_server_step *step)
{
    for (size_t i = 0; i < FX_MAX_MOMENTS; i++)
        fx_model_free(step->moments[i]);
    fx_model_free(step->model);
    *step = (fx_server_step){0};
}
