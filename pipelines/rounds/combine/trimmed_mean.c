/* At each position, the mean without the least and the greatest values. */
#include "pipelines/rounds/combine/method.h"

static fx_status combine(const fx_sites *sites, double *result, fx_error *err)
{
    return fx_sites_middle(sites, sites->of->trimmed, result, err);
}

const fx_method fx_method_trimmed_mean = {
    .takes_trim = true, .holds_all_sites = true, .combine = combine};
