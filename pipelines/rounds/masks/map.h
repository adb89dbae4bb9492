/* The map of a masked round: how every site turns its update into words, so that the sum of the
 * words gives the sum of the updates. It follows from the base's index, what the last sum stored,
 * the number of sites and the bits. fx-pbuf(5) gives the arithmetic. */
#ifndef FX_PIPELINES_ROUNDS_MASKS_MAP_H
#define FX_PIPELINES_ROUNDS_MASKS_MAP_H

#include "core/model/model.h"

enum { FX_MAP_DIGEST = 32 };

/* What a map is made for. A stored one that was made for other terms counts as none. */
typedef struct {
    uint8_t roster[FX_MAP_DIGEST];
    unsigned sites; /* 3 to 50. */
    double bits;
} fx_map_terms;

/* An upload's words come in runs. A word is a uint64_t, of which only the low `width` bits count,
 * and words are summed modulo 2^width. A run may be empty. */
typedef struct {
    size_t count;
    unsigned width;  /* 1 to 64. */
    uint64_t offset; /* In the upload's bytes. Runs follow each other, and each starts a byte. */
} fx_word_run;

static inline size_t fx_word_run_size(const fx_word_run *run)
{
    return (run->count * run->width + 7) / 8;
}

typedef struct {
    const fx_model *base;
    fx_map_terms terms;
    bool is_first;                 /* The base has no map for these terms. */
    uint8_t origin[FX_MAP_DIGEST]; /* Otherwise: names the round whose sum made the map. */
    uint8_t digest[FX_MAP_DIGEST]; /* Of all that the sites must have alike. */
    fx_word_run *runs;
    size_t run_count;
    uint64_t size; /* Of all runs, in bytes. */

    struct fx_piece *pieces; /* Private, as are the rest. */
    size_t piece_count;
    fx_arena arena;
} fx_map;

/* `base` has its roles settled and outlives the map. `stored` is its entry FX_METADATA_MAP, or
 * NULL. Release the map even after a failure. */
fx_status fx_map_init(fx_map *map, const fx_model *base, const char *stored,
                      const fx_map_terms *terms, fx_error *err);
void fx_map_release(fx_map *map);

#endif
