/* Reads a chunk from every site, and combines them. combine.c has the arithmetic. */
#include "core/aggregate/aggregate.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "core/aggregate/combine.h"
#include "core/formats/format.h"
#include "core/kernels/kernels.h"
#include "core/model/cast.h"
#include "core/model/rearrange.h"
#include "core/model/walk.h"

enum { MEMORY_FOR_CHUNKS = 160 << 20 };

/* OpenFL's constants for Weiszfeld's algorithm. */
enum { MAX_STEPS = 4 };
static const double least_distance = 1e-5, tolerance = 1e-6;

/* A tensor's `detail`. */
typedef struct {
    const double *weights;
    /* The rest is for the geometric median, which is an average under weights that it finds. */
    double *found_weights;
    double *squared_distances; /* From the average: for each chunk, one for each site. */
    double objective;
    bool settled;
} blend;

typedef struct {
    fx_aggregation of;
    bool measuring; /* Reads give distances instead of values. */
} aggregate_state;

typedef struct {
    fx_reader reader;
    fx_reader **sites;
} aggregate_reader;

static fx_status refuse_value(const fx_reader *site, uint64_t position, double value, fx_error *err)
{
    if (isfinite(value))
        return fx_fail_with_hint(err, FX_ERR_DATA, "leave it out: 'fx model save --exclude'",
                                 "'%s': tensor '%s' has an integer of 2^53 or more, which cannot "
                                 "be averaged exactly",
                                 site->model->path, site->tensor->name);
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             "that site's training may have diverged; aggregate without it",
                             "'%s': value %" PRIu64 " of tensor '%s' is %s", site->model->path,
                             position, site->tensor->name, isnan(value) ? "NaN" : "infinite");
}

static fx_status read_column(fx_reader *site, uint64_t chunk, void *values, fx_column *column,
                             fx_scratch *scratch, fx_error *err)
{
    FX_TRY(fx_reader_read(site, chunk, values, scratch, err));
    fx_blocks blocks =
        fx_blocks_over(values, site->tensor->dtype, fx_chunk_values(site->tensor, chunk));
    *column = (fx_column){values, blocks.dtype};

    bool is_float = fx_dtype_is_float(blocks.dtype);
    double block[FX_BLOCK], limit = is_float ? INFINITY : 0x1p53;
    uint64_t position = chunk * FX_CHUNK_VALUES;
    for (size_t count; (count = fx_blocks_next(&blocks, block)); position += count)
        if (!is_float || !fx_kernel()->all_finite(block, count))
            for (size_t i = 0; i < count; i++)
                if (!(fabs(block[i]) < limit))
                    return refuse_value(site, position + i, block[i], err);
    return FX_OK;
}

/* Rounded up, to keep what follows it aligned. */
static size_t column_size(const fx_reader *site, uint64_t chunk)
{
    return (fx_chunk_size(site->tensor, chunk) + 63) & ~(size_t)63;
}

/* A plain average needs one site's chunk at a time. The others need them all at once. */
static fx_status combine(const aggregate_reader *self, uint64_t chunk, double *result, size_t count,
                         fx_scratch *scratch, fx_error *err)
{
    const aggregate_state *state = self->reader.model->state;
    const blend *b = self->reader.tensor->detail;
    size_t sites = state->of.count, room = 0;
    bool sorts = state->of.method == FX_MEDIAN || state->of.method == FX_TRIMMED_MEAN;
    bool keeps_all = sorts || state->measuring;
    double total_weight = 0;
    for (size_t i = 0; i < sites; i++) {
        size_t size = column_size(self->sites[i], chunk);
        room = keeps_all ? room + size : FX_MAX(room, size);
        total_weight += b->weights[i];
    }
    uint8_t *values = fx_scratch_push(scratch, room);
    fx_column *columns = fx_scratch_push(scratch, sites * sizeof *columns);
    double *rows = fx_scratch_push(scratch, sites * FX_COMBINE_ROW * sizeof *rows);
    if (!values || !columns || !rows)
        return fx_out_of_memory(err);

    double scale = fx_combine_scale(total_weight);
    memset(result, 0, count * sizeof *result);
    for (size_t i = 0; i < sites; i++) {
        FX_TRY(read_column(self->sites[i], chunk, values, &columns[i], scratch, err));
        if (!sorts)
            fx_combine_add(result, columns[i], b->weights[i] * scale, count);
        values += keeps_all ? column_size(self->sites[i], chunk) : 0;
    }
    if (sorts)
        fx_combine_middle(result, columns, sites, state->of.trimmed, count, rows);
    else
        fx_combine_divide(result, total_weight * scale, count);
    for (size_t i = 0; state->measuring && i < sites; i++)
        b->squared_distances[chunk * sites + i] = fx_combine_distance(result, columns[i], count);
    return FX_OK;
}

static fx_status read_chunk(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                            fx_error *err)
{
    const aggregate_state *state = reader->model->state;
    if (state->measuring && ((const blend *)reader->tensor->detail)->settled)
        return FX_OK;
    size_t count = fx_chunk_values(reader->tensor, chunk);
    fx_dtype dtype = fx_real_parts(reader->tensor->dtype, &count);
    double *result = fx_scratch_push(scratch, count * sizeof *result);
    if (!result)
        return fx_out_of_memory(err);
    FX_TRY(combine((aggregate_reader *)reader, chunk, result, count, scratch, err));
    if (!state->measuring)
        fx_cast(values, dtype, result, FX_F64, count); /* It lies among the sites' values. */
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

static void take_weiszfeld_step(const fx_tensor *tensor, size_t sites, bool first)
{
    blend *b = (blend *)tensor->detail;
    double *distances = b->squared_distances, objective = 0, total = 0, new_total = 0;
    for (size_t i = 0; i < sites; i++) {
        for (uint64_t chunk = 1; chunk < fx_tensor_chunks(tensor); chunk++)
            distances[i] += distances[chunk * sites + i];
        distances[i] = fmin(sqrt(distances[i]), 0x1p512);
        objective += b->weights[i] * distances[i];
        total += b->weights[i];
    }
    objective /= total;
    b->settled = !first && fabs(b->objective - objective) < tolerance * objective;
    b->objective = objective;
    if (b->settled)
        return;
    for (size_t i = 0; i < sites; i++)
        new_total += b->found_weights[i] =
            b->weights[i] / total / fmax(least_distance, distances[i]);
    fx_combine_divide(b->found_weights, new_total, sites);
    b->weights = b->found_weights;
}

static fx_status find_geometric_weights(fx_model *model, const fx_context *ctx, fx_error *err)
{
    aggregate_state *state = model->state;
    size_t sites = state->of.count;
    for (const fx_tensor *tensor = model->tensors; tensor < model->tensors + model->count;
         tensor++) {
        blend *b = (blend *)tensor->detail;
        b->found_weights = FX_NEW(&model->arena, double, sites);
        b->squared_distances = FX_NEW(&model->arena, double, sites *fx_tensor_chunks(tensor));
        if (!b->found_weights || !b->squared_distances)
            return fx_out_of_memory(err);
    }
    state->measuring = true;
    for (int step = 0; step < MAX_STEPS; step++) {
        FX_TRY(fx_walk(model, &(fx_visitor){0}, ctx, err));
        for (size_t i = 0; i < model->count; i++)
            if (!((const blend *)model->tensors[i].detail)->settled)
                take_weiszfeld_step(&model->tensors[i], sites, step == 0);
    }
    state->measuring = false;
    return FX_OK;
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
    if (fx_is_xgboost_tensor(&tensor))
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
    blend *b = FX_NEW(&model->arena, blend, 1);
    if (!b)
        return fx_out_of_memory(err);
    b->weights = of->weights;
    tensor.detail = b;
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
    if (aggregation->method == FX_MEDIAN)
        state->of.trimmed = (aggregation->count - 1) / 2;
    model->class = &aggregate_class;
    model->state = state;

    size_t held = 1;
    for (size_t i = 0; i < first->count; i++)
        FX_TRY(add_tensor(model, aggregation, first->tensors[i], &held, err));
    FX_TRY(fx_model_index_names(model, err));
    if (aggregation->method != FX_WEIGHTED_AVERAGE)
        ctx->threads = (unsigned)FX_MIN(ctx->threads, FX_MAX(MEMORY_FOR_CHUNKS / held, 1));
    return aggregation->method == FX_GEOMETRIC_MEDIAN ? find_geometric_weights(model, ctx, err)
                                                      : FX_OK;
}
