/* At each position, the mean without the least and the greatest values. */
#include "pipelines/rounds/combine/method.h"

enum { TRIM };

static const fx_setting settings[] = {
    [TRIM] = {"trim", FX_SETTING_NUMBER, FX_UNDER(0.5), 0.2,
              .help = "the share of sites cut at each end"},
};

static size_t trimmed(const fx_aggregation *of)
{
    return (size_t)(of->settings[TRIM] * (double)of->count);
}

static fx_status prepare(fx_model *aggregate, const fx_aggregation *of, const fx_context *ctx,
                         fx_error *err)
{
    (void)aggregate, (void)err;
    if (of->settings[TRIM] > 0 && trimmed(of) == 0)
        fx_warn(ctx, "%g of %zu sites is less than one, so nothing is trimmed; raise %s",
                of->settings[TRIM], of->count, fx_option("trim"));
    return FX_OK;
}

static fx_status combine(const fx_sites *sites, double *result, fx_error *err)
{
    return fx_sites_middle(sites, trimmed(sites->of), result, err);
}

const fx_method fx_method_trimmed_mean = {"trimmed-mean", FX_SETTINGS(settings),
                                          .holds_all_sites = true, .prepare = prepare,
                                          .combine = combine};
