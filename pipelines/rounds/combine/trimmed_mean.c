/* At each position, the mean without the least and the greatest values. */
#include "pipelines/rounds/combine/method.h"

enum { TRIM };

static const fx_setting settings[] = {
    [TRIM] = {"trim", FX_SETTING_NUMBER, FX_UNDER(0.5), 0.2,
              .help = "the share of sites cut at each end"},
};

/* Any share cuts at least one site at each end, if that leaves one. */
static size_t trimmed_of(const fx_aggregation *of, size_t sites)
{
    size_t least = of->settings[TRIM] > 0 && sites > 2;
    return FX_MAX((size_t)(of->settings[TRIM] * (double)sites), least);
}

static size_t trimmed(const fx_aggregation *of)
{
    return trimmed_of(of, of->count);
}

static fx_status prepare(fx_model *aggregate, const fx_aggregation *of, const fx_context *ctx,
                         fx_error *err)
{
    (void)aggregate, (void)ctx;
    if (of->settings[TRIM] == 0 || trimmed(of))
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             FX_HINT("choose another method, or give 0 for %s", fx_option("trim")),
                             "trimmed-mean needs three sites to cut any, and there %s",
                             of->count == 1 ? "is one" : "are two");
}

static fx_status combine(const fx_sites *sites, double *result, fx_error *err)
{
    return fx_sites_middle(sites, trimmed_of(sites->of, fx_sites_holders(sites)), result, err);
}

const fx_method fx_method_trimmed_mean = {"trimmed-mean",          FX_SETTINGS(settings),
                                          .holds_all_sites = true, .prepare = prepare,
                                          .combine = combine,      .withstands = trimmed};
