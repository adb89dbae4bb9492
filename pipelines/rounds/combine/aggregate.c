/* The aggregate as a model: it matches the sites' tensors, and gives each chunk to the method. */
#include "pipelines/rounds/combine/aggregate.h"

#include <math.h>
#include <stdlib.h>

#include "core/kernels/kernels.h"
#include "core/model/cast.h"
#include "core/model/metadata.h"
#include "core/model/rearrange.h"
#include "core/model/roles.h"
#include "core/model/ties.h"
#include "core/model/walk.h"
#include "pipelines/rounds/combine/spectral.h"
#include "pipelines/rounds/combine/sum.h"

/* With the updates' sample and the program itself, these keep a run within 256 MiB. */
enum {
    MEMORY = 176 << 20,      /* For the sites' indexes and all the threads. */
    LEAST_MEMORY = 48 << 20, /* For the threads, however long the indexes are. */
    INDEX_ENTRY = 320,       /* About what each tensor of each site takes. */
    THREAD_COST = 10 << 20,  /* A thread's buffers, apart from its room for the sites' chunks. */
    LEAST_ROOM = 4 << 20,
};
/* Each slice reads the sites again, so beyond this many it is better to use fewer threads. */
enum { MOST_SLICES = 8 };

typedef struct {
    fx_aggregation of;
    fx_combine_fn *look; /* During a survey. Reads then give no values. */
    size_t room;         /* For each thread. */
    fx_updates updates;
    const double *scales; /* Once the updates are known, if they are clipped. */
} aggregate_state;

typedef struct {
    fx_reader reader;
    fx_reader **sites, *base;
} aggregate_reader;

/* An infinity reads as zero, as it does at the sites. */
static fx_status read_base(fx_reader *base, const fx_sites *sites, double **values,
                           fx_scratch *scratch, fx_error *err)
{
    *values = fx_scratch_push(scratch, sites->count * sizeof **values);
    if (!*values)
        return fx_out_of_memory(err);
    FX_TRY(fx_reader_read_doubles(base, sites->chunk, *values, scratch, err));
    bool is_finite = fx_kernel()->all_finite(*values, sites->count);
    for (size_t i = 0; !is_finite && i < sites->count; i++) {
        if (isnan((*values)[i]))
            return fx_fail_with_hint(err, FX_ERR_DATA, "give the model that the round started from",
                                     "the base '%s' has NaN in tensor '%s'", base->model->path,
                                     base->tensor->name);
        (*values)[i] = isfinite((*values)[i]) ? (*values)[i] : 0;
    }
    return FX_OK;
}

static fx_chunk_updates *chunk_of(const fx_updates *updates, const fx_sites *sites)
{
    return &updates->chunks[sites->tensor - updates->model->tensors][sites->chunk];
}

static bool fits_float32(fx_dtype dtype)
{
    return fx_dtype_is_float(dtype) && fx_dtype_size(dtype) <= sizeof(float);
}

/* `dtype` is that of the tensor which `values` stand for. */
static fx_status measure(const fx_updates *updates, const fx_sites *sites, const double *values,
                         fx_dtype dtype, fx_error *err)
{
    fx_chunk_updates *chunk = chunk_of(updates, sites);
    fx_column reference = {values, FX_F64};
    if (!chunk->is_measured && fits_float32(dtype)) {
        float *floats = fx_scratch_push(sites->columns->scratch, sites->count * sizeof *floats);
        if (!floats)
            return fx_out_of_memory(err);
        fx_cast(floats, FX_F32, values, FX_F64, sites->count);
        reference = (fx_column){floats, FX_F32};
    }
    for (size_t i = 0; !chunk->is_measured && i < sites->of->count; i++) {
        fx_column column = reference;
        if (fx_sites_has(sites, i))
            FX_TRY(fx_columns_get(sites->columns, i, &column, err));
        fx_updates_measure(updates, chunk, i, column, reference, sites->count);
    }
    if (!chunk->is_measured && (!chunk->has_fractions || sites->tensor->role == FX_ROLE_OPAQUE))
        FX_TRY(fx_sites_find_dissenter(sites, &chunk->dissenter, err));
    chunk->is_measured = true;
    return FX_OK;
}

/* Statistics are clipped along with the weights that they were measured under. */
static bool is_clipped(const aggregate_state *state, const fx_tensor *tensor)
{
    if (!state->scales)
        return false;
    return tensor->role == FX_ROLE_STATISTIC ||
           fx_updates_is_weight(&state->updates, (size_t)(tensor - state->updates.model->tensors));
}

/* A counter is a whole number, and never goes back from the base's. */
static fx_status combine(const fx_sites *sites, const double *base, double *result, fx_error *err)
{
    if (sites->tensor->role == FX_ROLE_OPAQUE)
        return fx_sites_take(sites, fx_sites_first_holder(sites), result, err);
    FX_TRY(sites->of->method->combine(sites, result, err));
    for (size_t i = 0; sites->tensor->role == FX_ROLE_COUNTER && i < sites->count; i++)
        result[i] = base ? fmax(nearbyint(result[i]), ceil(base[i])) : nearbyint(result[i]);
    return FX_OK;
}

static fx_status read_as(fx_reader *reader, uint64_t chunk, void *values, fx_dtype dtype,
                         fx_scratch *scratch, fx_error *err)
{
    const aggregate_reader *self = (aggregate_reader *)reader;
    const aggregate_state *state = reader->model->state;
    size_t count = fx_chunk_values(reader->tensor, chunk);
    fx_real_parts(reader->tensor->dtype, &count);
    fx_columns columns = {.of = &state->of,
                          .readers = self->sites,
                          .scales = is_clipped(state, reader->tensor) ? state->scales : NULL,
                          .chunk = chunk,
                          .count = count,
                          .room = state->room,
                          .wants_slab = state->of.method->holds_all_sites,
                          .is_whole = reader->tensor->role == FX_ROLE_COUNTER,
                          .scratch = scratch};
    fx_sites sites = {&state->of, reader->tensor, chunk, count, &columns};
    double *result = fx_scratch_push(scratch, count * sizeof *result), *base = NULL;
    if (!result)
        return fx_out_of_memory(err);
    if (self->base)
        FX_TRY(read_base(self->base, &sites, &base, scratch, err));
    columns.base = base;
    FX_TRY(fx_columns_open(&columns, err));

    if (base)
        FX_TRY(measure(&state->updates, &sites, base, self->base->tensor->dtype, err));
    if (state->look)
        return state->look(&sites, result, err);
    FX_TRY(combine(&sites, base, result, err));
    FX_TRY(measure(&state->updates, &sites, result, reader->tensor->dtype, err));
    return fx_columns_finish(&columns, result, values, dtype, err);
}

static fx_status read_chunk(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                            fx_error *err)
{
    fx_dtype dtype = fx_real_dtype(reader->tensor->dtype);
    return read_as(reader, chunk, values, dtype, scratch, err);
}

fx_status fx_aggregate_read_unrounded(fx_reader *reader, uint64_t chunk, double *values,
                                      fx_scratch *scratch, fx_error *err)
{
    fx_scratch_level mark = fx_scratch_mark(scratch);
    fx_status st = read_as(reader, chunk, values, FX_F64, scratch, err);
    fx_scratch_rewind(scratch, mark);
    return st;
}

static void release_reader(fx_reader *reader)
{
    aggregate_reader *self = (aggregate_reader *)reader;
    const aggregate_state *state = reader->model->state;
    for (size_t i = 0; i < state->of.count; i++)
        fx_reader_free(self->sites[i]);
    free(self->sites);
    fx_reader_free(self->base);
}

static fx_status open_namesake(fx_reader *reader, const fx_model *model, fx_reader **opened,
                               fx_error *err)
{
    return fx_reader_open_source(reader, opened, model, fx_model_find(model, reader->tensor->name),
                                 err);
}

static fx_status open_reader(fx_reader *reader, fx_error *err)
{
    aggregate_reader *self = (aggregate_reader *)reader;
    const aggregate_state *state = reader->model->state;
    self->sites = calloc(state->of.count, sizeof(fx_reader *));
    if (!self->sites)
        return fx_out_of_memory(err);
    reader->read = read_chunk;
    reader->release = release_reader;
    for (size_t i = 0; i < state->of.count; i++)
        FX_TRY(open_namesake(reader, state->of.sites[i], &self->sites[i], err));
    return state->of.base ? open_namesake(reader, state->of.base, &self->base, err) : FX_OK;
}

static const fx_model_class aggregate_class = {
    .reader_size = sizeof(aggregate_reader), .open = open_reader, .is_derived = true};

fx_status fx_aggregate_survey(fx_model *aggregate, fx_combine_fn *look, const fx_context *ctx,
                              fx_error *err)
{
    aggregate_state *state = aggregate->state;
    state->look = look;
    fx_status st = fx_walk(aggregate, &(fx_visitor){0}, ctx, err);
    state->look = NULL;
    return st;
}

static fx_status only_measure(const fx_sites *sites, double *result, fx_error *err)
{
    (void)sites, (void)result, (void)err;
    return FX_OK;
}

fx_status fx_aggregate_updates(fx_model *aggregate, const fx_updates **updates,
                               const fx_context *ctx, fx_error *err)
{
    aggregate_state *state = aggregate->state;
    *updates = &state->updates;
    if (fx_updates_are_complete(*updates))
        return FX_OK;
    return fx_aggregate_survey(aggregate, state->of.base ? only_measure : NULL, ctx, err);
}

static fx_status find_scales(fx_model *aggregate, const fx_context *ctx, fx_error *err)
{
    aggregate_state *state = aggregate->state;
    const fx_updates *updates;
    double *scales = FX_NEW(&aggregate->arena, double, state->of.count);
    if (!scales)
        return fx_out_of_memory(err);
    FX_TRY(fx_aggregate_updates(aggregate, &updates, ctx, err));
    for (size_t i = 0; i < state->of.count; i++)
        scales[i] = state->of.clip / fmax(fx_updates_norm(updates, i), state->of.clip);
    state->scales = scales;
    return FX_OK;
}

static fx_status check_base(const fx_model *base, const fx_tensor *tensor, fx_error *err)
{
    const fx_tensor *found = fx_model_find(base, tensor->name);
    if (found && fx_tensor_same_shape(found, tensor) &&
        fx_dtype_is_complex(found->dtype) == fx_dtype_is_complex(tensor->dtype))
        return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_DATA, "give the model that the round started from",
        "the sites have the tensor '%s' %s, and the base '%s' has none like it", tensor->name,
        fx_tensor_shape_label(tensor).text, base->path);
}

static fx_dtype common_dtype(fx_dtype a, fx_dtype b)
{
    if (a == b)
        return a;
    if (fx_dtype_is_complex(a))
        return FX_C128;
    if (!fx_dtype_is_float(a) && !fx_dtype_is_float(b))
        return FX_I64;
    return a == FX_F64 || b == FX_F64 ? FX_F64 : FX_F32;
}

/* `held` is raised to the bytes that one chunk of the tensor takes from all the sites. */
static fx_status add_tensor(fx_model *model, const fx_aggregation *of, fx_tensor tensor,
                            size_t *held, fx_error *err)
{
    size_t size = 0;
    if (fx_tensor_carries_text(&tensor))
        return fx_fail_with_hint(err, FX_ERR_DATA, "OpenFL joins trees with its FedBaggingXGBoost",
                                 "'%s' holds the text of an XGBoost model, which has no average",
                                 of->sites[0]->path);
    for (size_t i = 0; i < of->count; i++) {
        const fx_tensor *theirs = fx_model_find(of->sites[i], tensor.name);
        if (fx_dtype_is_complex(theirs->dtype) != fx_dtype_is_complex(tensor.dtype))
            return fx_fail_with_hint(err, FX_ERR_DATA, "aggregate models of one architecture",
                                     "tensor '%s' is %s in '%s', and %s in '%s'", tensor.name,
                                     fx_dtype_name(theirs->dtype), of->sites[i]->path,
                                     fx_dtype_name(tensor.dtype), of->sites[0]->path);
        tensor.dtype = common_dtype(tensor.dtype, theirs->dtype);
        size += fx_chunk_size(theirs, 0);
    }
    if (of->adds_updates)
        tensor.dtype = fx_sum_result_dtype(fx_model_find(of->base, tensor.name)->dtype);
    if (of->has_dtype && fx_dtype_is_float(tensor.dtype))
        tensor.dtype = common_dtype(tensor.dtype, of->dtype);
    if (of->base)
        FX_TRY(check_base(of->base, &tensor, err));
    *held = FX_MAX(*held, size);
    tensor.detail = NULL;
    return fx_model_add(model, &tensor, err);
}

static bool is_float8(fx_dtype dtype)
{
    return fx_dtype_is_float(dtype) && fx_dtype_size(dtype) == 1;
}

/* Beside wider floats, float8 values are codes: any of those may be their scale, and the product of
 * two averages is not the average of the products. */
static void mark_scaled_codes(fx_model *model, const fx_model *site)
{
    const fx_tensor *end = site->tensors + site->count;
    bool may_have_scales = false;
    for (const fx_tensor *t = site->tensors; t < end; t++)
        may_have_scales |= fx_dtype_is_float(t->dtype) && !is_float8(t->dtype);
    for (const fx_tensor *t = site->tensors; may_have_scales && t < end; t++)
        if (is_float8(t->dtype))
            model->tensors[fx_model_find(model, t->name) - model->tensors].role = FX_ROLE_OPAQUE;
}

/* An update is mostly less than the step between two 16-bit values, so its average needs more. */
static void widen_quantities(fx_model *model)
{
    for (fx_tensor *t = model->tensors; t < model->tensors + model->count; t++)
        if (fx_dtype_is_float(t->dtype) && t->role != FX_ROLE_OPAQUE)
            t->dtype = common_dtype(t->dtype, FX_F32);
}

static fx_status keep_ties(fx_model *model, const fx_aggregation *of, const fx_context *ctx,
                           fx_error *err)
{
    const fx_model **inputs = FX_NEW(&model->arena, const fx_model *, of->count + 1);
    if (!inputs)
        return fx_out_of_memory(err);
    for (size_t i = 0; i <= of->count; i++)
        inputs[i] = i < of->count ? of->sites[i] : of->base;
    return fx_model_inherit_ties(model, inputs, of->count + 1, ctx, err);
}

/* Lowers the number of threads if need be, and returns each one's room for the sites' chunks. */
static size_t share_memory(const fx_aggregation *of, size_t held, unsigned *threads)
{
    size_t indexes = of->count * of->sites[0]->count * INDEX_ENTRY;
    size_t memory = MEMORY - FX_MIN(indexes, (size_t)MEMORY - LEAST_MEMORY);
    size_t room = FX_MAX(of->method->holds_all_sites ? held / MOST_SLICES : 0, (size_t)LEAST_ROOM);
    *threads = (unsigned)FX_MAX(FX_MIN(*threads, memory / (THREAD_COST + room)), 1);
    return memory / *threads - THREAD_COST;
}

fx_status fx_aggregate_new(fx_model **aggregate, const fx_aggregation *aggregation, fx_context *ctx,
                           fx_error *err)
{
    const fx_model *first = aggregation->sites[0];
    for (size_t i = 1; i < aggregation->count; i++)
        FX_TRY(fx_model_check_like(aggregation->sites[i], first, err));

    FX_TRY(fx_model_new(aggregate, "the aggregate", err));
    fx_model *model = *aggregate;
    aggregate_state *state = FX_NEW(&model->arena, aggregate_state, 1);
    if (!state)
        return fx_out_of_memory(err);
    state->of = *aggregation;
    model->class = &aggregate_class;
    model->state = state;
    FX_TRY(fx_metadata_merge(model, aggregation->sites, aggregation->count, err));

    size_t held = 1;
    for (size_t i = 0; i < first->count; i++)
        FX_TRY(add_tensor(model, aggregation, first->tensors[i], &held, err));
    FX_TRY(fx_model_index_names(model, err));
    FX_TRY(fx_roles_settle(model, aggregation->base ? aggregation->base : first, err));
    fx_spectral_settle_roles(model);
    for (size_t i = 0; i < aggregation->count; i++)
        mark_scaled_codes(model, aggregation->sites[i]);
    for (size_t i = 0; i < aggregation->role_count; i++)
        FX_TRY(fx_roles_state(model, aggregation->roles[i], err));
    if (!aggregation->has_dtype)
        widen_quantities(model);
    FX_TRY(keep_ties(model, aggregation, ctx, err));
    const fx_method *method = aggregation->method;
    state->room = share_memory(aggregation, held, &ctx->threads);
    FX_TRY(fx_updates_init(&state->updates, model, aggregation->count, err));
    if (aggregation->base && aggregation->clip > 0)
        FX_TRY(find_scales(model, ctx, err));
    return method->prepare ? method->prepare(model, &state->of, ctx, err) : FX_OK;
}
