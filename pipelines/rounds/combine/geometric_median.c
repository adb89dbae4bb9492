/* For each tensor, the point nearest to all the sites: an average, under weights that it finds. */
#include <math.h>

#include "core/model/distance.h"
#include "pipelines/rounds/combine/aggregate.h"

/* OpenFL's constants for Weiszfeld's algorithm. */
enum { MAX_STEPS = 4 };
static const double least_distance = 1e-5, tolerance = 1e-6;

/* A tensor's `detail`. */
typedef struct {
    const double *weights; /* The given ones, until a step has found others. */
    double *found_weights;
    double *squared_distances; /* From the average: for each chunk, one for each site. */
    double objective;
    bool settled;
} search;

static fx_status start_search(fx_tensor *tensor, const fx_aggregation *of, fx_arena *arena,
                              fx_error *err)
{
    search *s = FX_NEW(arena, search, 1);
    if (!s)
        return fx_out_of_memory(err);
    s->weights = of->weights;
    s->found_weights = FX_NEW(arena, double, of->count);
    s->squared_distances = FX_NEW(arena, double, (of->count * fx_tensor_chunks(tensor)));
    tensor->detail = s;
    return s->found_weights && s->squared_distances ? FX_OK : fx_out_of_memory(err);
}

static fx_status measure(const fx_sites *sites, double *result, fx_error *err)
{
    const search *s = sites->tensor->detail;
    if (s->settled)
        return FX_OK;
    double *distances = s->squared_distances + sites->chunk * sites->of->count;
    FX_TRY(fx_sites_average(sites, s->weights, result, err));
    for (size_t i = 0; i < sites->of->count; i++) {
        fx_column site;
        distances[i] = 0;
        if (!fx_sites_has(sites, i))
            continue;
        FX_TRY(fx_columns_get(sites->columns, i, &site, err));
        distances[i] = (double)fx_distance_of(result, FX_F64, site.values, site.dtype, sites->count)
                           .error_squares;
    }
    return FX_OK;
}

static void take_weiszfeld_step(const fx_tensor *tensor, size_t sites, bool first)
{
    search *s = (search *)tensor->detail;
    double *distances = s->squared_distances, objective = 0, total = 0, new_total = 0;
    for (size_t i = 0; i < sites; i++) {
        for (uint64_t chunk = 1; chunk < fx_tensor_chunks(tensor); chunk++)
            distances[i] += distances[chunk * sites + i];
        distances[i] = fmin(sqrt(distances[i]), 0x1p512);
        objective += s->weights[i] * distances[i];
        total += s->weights[i];
    }
    objective /= total;
    s->settled = !first && fabs(s->objective - objective) < tolerance * objective;
    s->objective = objective;
    if (s->settled)
        return;
    for (size_t i = 0; i < sites; i++)
        new_total += s->found_weights[i] =
            s->weights[i] / total / fmax(least_distance, distances[i]);
    fx_combine_divide(s->found_weights, new_total, sites);
    s->weights = s->found_weights;
}

static fx_status find_weights(fx_model *aggregate, const fx_aggregation *of, const fx_context *ctx,
                              fx_error *err)
{
    for (size_t i = 0; i < aggregate->count; i++)
        FX_TRY(start_search(&aggregate->tensors[i], of, &aggregate->arena, err));
    for (int step = 0; step < MAX_STEPS; step++) {
        FX_TRY(fx_aggregate_survey(aggregate, measure, ctx, err));
        for (size_t i = 0; i < aggregate->count; i++)
            if (!((const search *)aggregate->tensors[i].detail)->settled)
                take_weiszfeld_step(&aggregate->tensors[i], of->count, step == 0);
    }
    return FX_OK;
}

static fx_status combine(const fx_sites *sites, double *result, fx_error *err)
{
    const search *s = sites->tensor->detail;
    return fx_sites_average(sites, s->weights, result, err);
}

const fx_method fx_method_geometric_median = {"geometric-median", .uses_weights = true,
                                              .prepare = find_weights, .combine = combine};
