/* What aggregation measures of each site's update on the way: its values less the base's or,
 * without a base, less the result's. It is measured before any clipping. */
#ifndef FX_PIPELINES_ROUNDS_COMBINE_UPDATES_H
#define FX_PIPELINES_ROUNDS_COMBINE_UPDATES_H

#include "core/model/model.h"
#include "pipelines/rounds/combine/combine.h"

typedef struct {
    bool is_measured;
    bool has_fractions; /* Counters, positions and masks have none. */
    size_t first_sample, samples;
    double *squares; /* Of each site's update. */
    /* Where the result has 16 bits or fewer: the squares of its own update, and of its rounding. */
    double update_squares, rounding_squares;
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
/* After the sites: what rounding `result` to `dtype` costs. `base` is optional. */
void fx_updates_measure_rounding(const fx_updates *updates, fx_chunk_updates *chunk,
                                 const double *result, const double *base, fx_dtype dtype);
bool fx_updates_are_complete(const fx_updates *updates);

/* By its role, unless it has only whole numbers: OpenFL casts masks and indices to float32. */
bool fx_updates_is_weight(const fx_updates *updates, size_t tensor);
double fx_updates_squares(const fx_updates *updates, size_t tensor, size_t site);
/* Over all the weights. */
double fx_updates_norm(const fx_updates *updates, size_t site);
/* The norm of the rounding over that of the result's update, in the weights for which it was
 * measured. Without a base, the sites' distance from the result stands in for that update. */
double fx_updates_rounding_share(const fx_updates *updates);

#endif
