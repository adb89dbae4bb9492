/* KCPipeline: each value becomes the nearest of a few centroids. */
#include "pipelines/openfl/codebook.h"

enum { N_CLUSTERS, P_SPARSITY };

static const fx_setting settings[] = {
    [N_CLUSTERS] = {"n_clusters", FX_SETTING_INTEGER, 1, FX_MAX_CLUSTERS, 6,
                    "centroids for each tensor", .recorded = true},
    [P_SPARSITY] = {"p_sparsity", FX_SETTING_NUMBER, 0, 1, 0.01, "accepted, and unused"},
};

static fx_status forward(const fx_step *step, const fx_tensor *tensor, float *values,
                         fx_layout_output *out, const fx_context *ctx, fx_error *err)
{
    (void)step, (void)tensor, (void)values, (void)out, (void)ctx;
    return fx_fail_with_hint(err, FX_ERR_USAGE, "use quantize", "fx only unpacks 'kc'");
}

const fx_stage fx_stage_kc = {
    .name = "kc",
    .class_name = "KCPipeline",
    .module = "kc_pipeline",
    .summary = "OpenFL's k-means codebook",
    .lossy = true,
    .settings = settings,
    .setting_count = FX_COUNT(settings),
    .layout = &(const fx_layout){.entries = 2,
                                 .matches = fx_codebook_matches,
                                 .check = fx_codebook_check,
                                 .open = fx_codebook_open,
                                 .forward = forward},
};
