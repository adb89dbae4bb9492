/* What aggregation measures of each site's update on the way: its values less the base's or,
 * without a base, less the result's. It is measured before any clipping. */
#ifndef FX_PIPELINES_ROUNDS_COMBINE_UPDATES_H
#define FX_PIPELINES_ROUNDS_COMBINE_UPDATES_H

#include "core/model/model.h"
#include "pipelines/rounds/combine/combine.h"

typedef struct {
    bool is_measured;
    bool has_fractions; /* Counters, positions and masks have none. */
    size_t dissenter;   /* If it has none, or is opaque: a site that differs from site 0, or 0. */
    size_t first_sample, samples;
    double *squares; /* Of each site's update. */
} fx_chunk_updates;

typedef struct {
    const fx_model *model; /* The aggregate. */
    size_t sites;
    fx_chunk_updates **chunks; /* For each tensor, one for each of its chunks. */
    /* The same positions of every site's update, a site after another. A small model is all there.
     */
    float *sample;
    size_t sample_size, stride;
    const uint32_t *positions; /* Of the samples within a chunk. */
} fx_updates;

/* Its memory is the aggregate's. */
fx_status fx_updates_init(fx_updates *updates, fx_model *aggregate, size_t sites, fx_error *err);
/* `reference` holds the values that the update starts from, as float32 or float64. */
void fx_updates_measure(const fx_updates *updates, fx_chunk_updates *chunk, size_t site,
                        fx_column column, fx_column reference, size_t count);
bool fx_updates_are_complete(const fx_updates *updates);

/* By its role. Unless the user stated that, it must also have a fraction somewhere: OpenFL casts
 * masks and indices to float32. */
bool fx_updates_is_weight(const fx_updates *updates, size_t tensor);
bool fx_updates_has_weights(const fx_updates *updates);
double fx_updates_squares(const fx_updates *updates, size_t tensor, size_t site);
/* Over all the weights. */
double fx_updates_norm(const fx_updates *updates, size_t site);

#endif
