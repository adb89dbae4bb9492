/* At each position, the middle value, or the mean of the middle two. */
#include "pipelines/rounds/combine/method.h"

static size_t trimmed(const fx_aggregation *of)
{
    return (of->count - 1) / 2;
}

static fx_status combine(const fx_sites *sites, double *result, fx_error *err)
{
    return fx_sites_middle(sites, (fx_sites_holders(sites) - 1) / 2, result, err);
}

const fx_method fx_method_median = {"median", .holds_all_sites = true, .combine = combine,
                                    .withstands = trimmed};
