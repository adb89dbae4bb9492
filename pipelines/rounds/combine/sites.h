/* The ways to combine one chunk of every site, which methods are made of. */
#ifndef FX_PIPELINES_ROUNDS_COMBINE_SITES_H
#define FX_PIPELINES_ROUNDS_COMBINE_SITES_H

#include "pipelines/rounds/combine/columns.h"

typedef struct {
    const fx_aggregation *of;
    const fx_tensor *tensor; /* The aggregate's. Its `detail` is the method's to set. */
    uint64_t chunk;
    size_t count; /* Of real values: a complex one counts as two. */
    fx_columns *columns;
} fx_sites;

/* False if the site did not send this tensor, and so has no part in combining it. */
bool fx_sites_has(const fx_sites *sites, size_t site);
/* How many did, and which was the first. */
size_t fx_sites_holders(const fx_sites *sites);
size_t fx_sites_first_holder(const fx_sites *sites);

/* Each of these refuses a value that has no average, and names its site. */

/* The weighted average. */
fx_status fx_sites_average(const fx_sites *sites, const double *weights, double *result,
                           fx_error *err);

/* At each position, the mean without the `trimmed` least and greatest values. */
fx_status fx_sites_middle(const fx_sites *sites, size_t trimmed, double *result, fx_error *err);

/* The values of one site. */
fx_status fx_sites_take(const fx_sites *sites, size_t site, double *result, fx_error *err);

/* The first site whose values are not those of site 0, or else 0. */
fx_status fx_sites_find_dissenter(const fx_sites *sites, size_t *dissenter, fx_error *err);

#endif
