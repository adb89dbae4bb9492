/* Federated averaging: the mean of the sites' values, under their weights. */
#include "pipelines/rounds/combine/method.h"

static fx_status combine(const fx_sites *sites, double *result, fx_error *err)
{
    return fx_sites_average(sites, sites->of->weights, result, err);
}

const fx_method fx_method_weighted_average = {"weighted-average", .uses_weights = true,
                                              .combine = combine};
