/* The server's side of the arithmetic: from the sum of the sites' words to their weighted mean,
 * and to the next round's map. */
#ifndef FX_PIPELINES_ROUNDS_MASKS_MEAN_H
#define FX_PIPELINES_ROUNDS_MASKS_MEAN_H

#include "core/base/context.h"
#include "pipelines/rounds/masks/map.h"

typedef struct {
    /* Stores the sums of map->runs[run]. Bits above its width are ignored. It is called for any
     * runs but empty ones, on many threads at once, and more than once for each. */
    fx_status (*read)(void *user, size_t run, uint64_t *words, fx_scratch *scratch, fx_error *err);
    void *user;
} fx_summed_words;

/* Starts as {0}. Release it even after a failure. */
typedef struct {
    /* The base plus the mean update, without metadata. Narrower floats become float32. It is
     * computed as it is read, so the map and the words must outlive it. */
    fx_model *model;
    double weight;   /* Of all sites. */
    fx_buf next_map; /* Text, for FX_METADATA_MAP. */
} fx_masked_mean;

/* Reads all the words once, and refuses them unless they pass their check. `origin` names this
 * round in the next map. */
fx_status fx_masked_mean_init(fx_masked_mean *mean, const fx_map *map, fx_summed_words words,
                              const uint8_t origin[static FX_MAP_DIGEST], const fx_context *ctx,
                              fx_error *err);
void fx_masked_mean_release(fx_masked_mean *mean);

#endif
