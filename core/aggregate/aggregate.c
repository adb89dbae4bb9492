/* The aggregate as a model: it matches the sites' tensors, and gives each chunk to the method. */
#include "core/aggregate/aggregate.h"

#include <stdlib.h>

#include "core/aggregate/method.h"
#include "core/model/cast.h"
#include "core/model/rearrange.h"
#include "core/model/walk.h"

enum { MEMORY_FOR_CHUNKS = 160 << 20 };

#define ROW(name, method) {name, &(method)},
const fx_named_method fx_methods[] = {FX_METHODS(ROW, ROW, ROW){NULL, NULL}};

typedef struct {
    fx_aggregation of;
    fx_combine_fn *look; /* During a survey. Reads then give no values. */
} aggregate_state;

typedef struct {
    fx_reader reader;
    fx_reader **sites;
} aggregate_reader;

static fx_status read_chunk(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                            fx_error *err)
{
    const aggregate_state *state = reader->model->state;
    fx_sites sites = {.of = &state->of,
                      .tensor = reader->tensor,
                      .readers = ((aggregate_reader *)reader)->sites,
                      .chunk = chunk,
                      .count = fx_chunk_values(reader->tensor, chunk),
                      .scratch = scratch};
    fx_dtype dtype = fx_real_parts(reader->tensor->dtype, &sites.count);
    double *result = fx_scratch_push(scratch, sites.count * sizeof *result);
    if (!result)
        return fx_out_of_memory(err);
    if (state->look)
        return state->look(&sites, result, err);
    FX_TRY(state->of.method->combine(&sites, result, err));
    fx_cast(values, dtype, result, FX_F64, sites.count); /* It lies among the sites' values. */
    return FX_OK;
}

static void release_reader(fx_reader *reader)
{
    const aggregate_state *state = reader->model->state;
    fx_reader **sites = ((aggregate_reader *)reader)->sites;
    for (size_t i = 0; i < state->of.count; i++)
        fx_reader_free(sites[i]);
    free(sites);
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
    for (size_t i = 0; i < state->of.count; i++) {
        const fx_model *site = state->of.sites[i];
        FX_TRY(
            fx_reader_new(&self->sites[i], site, fx_model_find(site, reader->tensor->name), err));
        reader->sequential |= self->sites[i]->sequential;
    }
    return FX_OK;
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
    if (fx_tensor_is_opaque(&tensor))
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
    *held = FX_MAX(*held, size);
    tensor.detail = NULL;
    return fx_model_add(model, &tensor, err);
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

    size_t held = 1;
    for (size_t i = 0; i < first->count; i++)
        FX_TRY(add_tensor(model, aggregation, first->tensors[i], &held, err));
    FX_TRY(fx_model_index_names(model, err));
    const fx_method *method = aggregation->method;
    if (method->holds_all_sites)
        ctx->threads = (unsigned)FX_MIN(ctx->threads, FX_MAX(MEMORY_FOR_CHUNKS / held, 1));
    return method->prepare ? method->prepare(model, &state->of, ctx, err) : FX_OK;
}
