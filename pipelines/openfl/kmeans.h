/* One-dimensional k-means. */
#ifndef FX_PIPELINES_OPENFL_KMEANS_H
#define FX_PIPELINES_OPENFL_KMEANS_H

#include <stddef.h>

#include "core/base/error.h"

enum { FX_MAX_CLUSTERS = 256 };

/* Distinct, and ascending. */
typedef struct {
    float values[FX_MAX_CLUSTERS];
    size_t count;
} fx_centroids;

/* The values are finite. With fewer distinct ones than `clusters`, those are the centroids. */
fx_status fx_kmeans(const float *values, size_t count, size_t clusters, fx_centroids *centroids,
                    fx_error *err);

#endif
