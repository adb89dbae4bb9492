/* KCPipeline: each value becomes the nearest of a few centroids. */
#include <math.h>

#include "pipelines/openfl/codebook.h"

enum { N_CLUSTERS, P_SPARSITY };

static const fx_setting settings[] = {
    [N_CLUSTERS] = FX_CLUSTERS_SETTING,
    [P_SPARSITY] = {"p_sparsity", FX_SETTING_NUMBER, 0, 1, 0.01, .help = "accepted, and unused"},
    FX_UNUSED_SEED,
};

static fx_status forward(const fx_step *step, const fx_tensor *tensor, float *values,
                         fx_layout_output *out, const fx_context *ctx, fx_error *err)
{
    fx_centroids centroids;
    FX_TRY(fx_layout_require_finite(step, values, tensor->count, err));
    FX_TRY(
        fx_kmeans(values, tensor->count, (size_t)step->values[N_CLUSTERS].number, &centroids, err));
    out->promised_db = fx_layout_db_at(log2(step->values[N_CLUSTERS].number));
    return fx_codebook_write(&centroids, values, tensor->count, &out->metadata[0], out, ctx, err);
}

const fx_stage fx_stage_kc = {
    .name = "kc",
    .class_name = "KCPipeline",
    .module = "kc_pipeline",
    .summary = "OpenFL's k-means codebook",
    .workspace_settings = "n_clusters=6",
    .lossy = true,
    FX_SETTINGS(settings),
    .layout = &(const fx_layout){.entries = 2,
                                 .matches = fx_codebook_matches,
                                 .check = fx_codebook_check,
                                 .open = fx_codebook_open,
                                 .forward = forward},
};
