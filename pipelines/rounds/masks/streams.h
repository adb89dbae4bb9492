/* A site's masks for one round: a ChaCha20 stream for each other site. */
#ifndef FX_PIPELINES_ROUNDS_MASKS_STREAMS_H
#define FX_PIPELINES_ROUNDS_MASKS_STREAMS_H

#include "pipelines/rounds/masks/map.h"
#include "pipelines/rounds/masks/roster.h"

typedef struct fx_streams fx_streams;

/* `key` is on the roster. Free the streams even after a failure. */
fx_status fx_streams_new(fx_streams **streams, const fx_roster *roster, const fx_key *key,
                         fx_mask_digest context, fx_error *err);
/* Masks the packed words of map->runs[run]. Any threads may call it at once. */
fx_status fx_streams_mask(const fx_streams *self, const fx_map *map, size_t run, uint8_t *packed,
                          fx_scratch *scratch, fx_error *err);
void fx_streams_free(fx_streams *streams);

#endif
