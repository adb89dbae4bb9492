/* What KC, STC and SKC share: a codebook from key to value, and the gzip of the keys. */
#ifndef FX_PIPELINES_OPENFL_CODEBOOK_H
#define FX_PIPELINES_OPENFL_CODEBOOK_H

#include "pipelines/openfl/kmeans.h"
#include "pipelines/openfl/layout.h"

#define FX_CLUSTERS_SETTING                                                                   \
    {                                                                                         \
        "n_clusters", FX_SETTING_INTEGER, 1, FX_MAX_CLUSTERS, 6, "centroids for each tensor", \
            .recorded = true                                                                  \
    }
#define FX_UNUSED_SEED                                                                       \
    {                                                                                        \
        "seed", FX_SETTING_INTEGER, 0, 0x1p53, 0, .help = "accepted: nothing here is random" \
    }

/* The codebook is in the entry before the last, which is gzip's and empty. */
static inline const fx_metadata *fx_codebook_of(const fx_record *record)
{
    return &record->metadata[record->metadata_count - 2];
}

bool fx_codebook_matches(const fx_record *record);
fx_status fx_codebook_check(const fx_record *record, const fx_tensor *tensor, fx_step *step,
                            fx_error *err);
fx_status fx_codebook_open(fx_layout_reader *reader, const fx_record *record, fx_error *err);

/* Stores each value as the key of its nearest centroid. The values are overwritten. */
fx_status fx_codebook_write(const fx_centroids *centroids, float *values, size_t count,
                            fx_metadata *codebook, fx_layout_output *out, const fx_context *ctx,
                            fx_error *err);

#endif
