/* Methods of aggregation. Each is one file, and one row in strategy.c. */
#ifndef FX_PIPELINES_ROUNDS_COMBINE_METHOD_H
#define FX_PIPELINES_ROUNDS_COMBINE_METHOD_H

#include <float.h>

#include "core/base/context.h"
#include "pipelines/rounds/combine/sites.h"
#include "pipelines/stage.h"

/* The ranges of a round's settings, each as the `min` and `max` of an fx_setting. */
#define FX_POSITIVE DBL_TRUE_MIN, DBL_MAX
#define FX_WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define FX_SWITCH FX_SETTING_BOOLEAN, 0, 1, .words = FX_WORDS("false", "true")
#define FX_UNDER(limit) 0, (limit) * (1 - DBL_EPSILON / 2)

/* Fills `result` with `sites->count` values. It runs on many chunks at once. */
typedef fx_status fx_combine_fn(const fx_sites *sites, double *result, fx_error *err);

struct fx_method {
    const char *name;
    const fx_setting *settings;
    size_t setting_count;
    bool uses_weights;    /* If false, every site counts alike. */
    bool holds_all_sites; /* It needs values of each at once, which limits the threads. */
    /* Optional. Runs once, before any chunk is combined. */
    fx_status (*prepare)(fx_model *aggregate, const fx_aggregation *of, const fx_context *ctx,
                         fx_error *err);
    fx_combine_fn *combine;
    /* Optional. How many sites may be as wild as they like, and leave the result among the rest. */
    size_t (*withstands)(const fx_aggregation *of);
};

static inline bool fx_site_counts(const fx_aggregation *of, size_t site)
{
    return of->weights[site] > 0 || !of->method->uses_weights;
}

extern const fx_method fx_method_weighted_average, fx_method_median, fx_method_geometric_median,
    fx_method_trimmed_mean;

#endif
