/* An optimizer's step as models: each read works out as much of a chunk's step as it gives. */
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

/* A chunk of one source, as it is stored. NULL values are zeros. */
static fx_status read_column(fx_reader *source, uint64_t chunk, fx_column *column,
                             fx_scratch *scratch, fx_error *err)
{
    if (!source)
        return FX_OK;
    void *values = fx_scratch_push(scratch, fx_chunk_size(source->tensor, chunk));
    *column = (fx_column){values, fx_real_dtype(source->tensor->dtype)};
    return values ? fx_reader_read(source, chunk, values, scratch, err) : fx_out_of_memory(err);
}

/* Fills the run with zeros after `count` values. */
static void load_run(double *run, fx_column column, size_t first, size_t count)
{
    size_t known = column.values ? count : 0;
    if (known)
        fx_cast(run, FX_F64, (const uint8_t *)column.values + first * fx_dtype_size(column.dtype),
                column.dtype, known);
    memset(run + known, 0, (FX_STEP_RUN - known) * sizeof *run);
}

/* A variance that no role has given away must still not be stepped below zero. */
static bool may_be_variance(const fx_tensor *tensor, fx_column base, size_t count)
{
    if (!fx_tensor_is_vector(tensor) || !fx_dtype_is_float(tensor->dtype))
        return false;
    bool has_positive = false;
    for (size_t i = 0; i < count; i++) {
        long double value = fx_value_at(base.values, base.dtype, i);
        if (value < 0)
            return false;
        has_positive |= value > 0;
    }
    return has_positive;
}

static bool needs_moment(const step_state *state, size_t moment)
{
    return moment < state->of.optimizer->moments &&
           (state->part == VALUES || state->part == moment);
}

/* Works out the model's part for one run. Where the base or the average is not finite, there is no
 * step: the average stands, and so do the old moments. */
static void take_step(const step_state *state, bool stays_positive, const fx_column *columns,
                      size_t first, size_t count, double *restrict result)
{
    const fx_step_request *of = &state->of;
    fx_step_run run;
    double base[FX_STEP_RUN], average[FX_STEP_RUN], *moments[] = {run.m, run.v};
    load_run(base, columns[BASE], first, count);
    load_run(average, columns[VALUES], first, count);
    for (size_t i = 0; i < FX_STEP_RUN; i++)
        run.changes[i] = average[i] - base[i];
    for (size_t k = 0; k < FX_MAX_MOMENTS; k++) {
        if (!needs_moment(state, k))
            continue;
        load_run(moments[k], columns[k], first, count);
        of->optimizer->update[k](of->settings, &run);
    }
    if (state->part == VALUES) {
        of->optimizer->move(of->settings, &run);
        for (size_t i = 0; i < FX_STEP_RUN; i++)
            result[i] = base[i] + run.moves[i];
    } else {
        memcpy(result, moments[state->part], sizeof run.m);
    }
    if (!stays_positive && fx_kernel()->all_finite(result, FX_STEP_RUN))
        return;

    double unstepped[FX_STEP_RUN];
    load_run(unstepped, columns[state->part], first, count);
    for (size_t i = 0; i < count; i++) {
        bool steps = isfinite(base[i]) && isfinite(average[i]);
        if (steps && state->part == VALUES && !isfinite(result[i]))
            result[i] = NAN;
        if (!steps || (stays_positive && result[i] <= 0 && average[i] >= 0))
            result[i] = unstepped[i];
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
    double *average = fx_scratch_push(scratch, count * sizeof *average);
    if (!average)
        return fx_out_of_memory(err);
    fx_column columns[PARTS] = {[VALUES] = {average, FX_F64}};
    for (size_t i = 0; i < PARTS; i++)
        if (i != VALUES)
            FX_TRY(read_column(sources[i], chunk, &columns[i], scratch, err));
    FX_TRY(fx_aggregate_read_unrounded(sources[VALUES], chunk, average, scratch, err));

    bool stays_positive =
        state->part == VALUES && may_be_variance(reader->tensor, columns[BASE], count);
    for (size_t first = 0; first < count; first += FX_STEP_RUN) {
        double result[FX_STEP_RUN];
        size_t length = FX_MIN(count - first, (size_t)FX_STEP_RUN);
        void *narrow = (uint8_t *)values + first * fx_dtype_size(dtype);
        take_step(state, stays_positive, columns, first, length, result);
        fx_cast(narrow, dtype, result, FX_F64, length);
        if (!fits(result, narrow, dtype, length))
            return fx_fail_with_hint(
                err, FX_ERR_DATA, "lower the learning rate, or clip the updates",
                "the step of %s takes tensor '%s' beyond what %s can hold",
                state->of.optimizer->name, reader->tensor->name, fx_dtype_name(dtype));
    }
    return FX_OK;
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
    for (size_t i = 0; i < FX_MAX_MOMENTS; i++)
        if (needs_moment(state, i))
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
