/* Cuts the matrices of a difference into tiles, and finds and stores the factors of each. */
#ifndef FX_PIPELINES_STAGES_TILES_H
#define FX_PIPELINES_STAGES_TILES_H

#include "pipelines/coding/low_rank/factors.h"
#include "pipelines/stages/rate_curve.h"

typedef struct {
    size_t position; /* Of its tensor. */
    fx_tile_shape shape;
    double most_bits; /* That its first chunk has room for. */

    fx_spectrum *spectrum;     /* NULL if no direction could pay. */
    fx_rate_curve *remainders; /* For each chunk, of what all those directions leave. */
    fx_rank_choice choice;     /* The caller sets this before fx_tiles_ready. */

    fx_factors exact; /* Private, as is the next. */
    fx_buf stored;
} fx_matrix_tile;

typedef struct {
    fx_codec_env env;
    double bits;
    fx_matrix_tile *all; /* In the order of the model. */
    size_t count;
    fx_factor_cache *cache;
} fx_tiles;

/* `tiles` starts with just its first two members. This finds their directions, for the chunks that
 * `takes_part` is true of. */
typedef bool fx_chunk_test(const void *user, size_t position, uint64_t chunk);
fx_status fx_tiles_find(fx_tiles *tiles, fx_chunk_test *takes_part, const void *user,
                        fx_error *err);
/* Codes the factors of as many tensors from `first` on as memory allows, and drops earlier ones. */
fx_status fx_tiles_ready(fx_tiles *tiles, size_t first, size_t *end, fx_error *err);
/* If the chunk is in a tile with factors, this is fx_prediction_write. Else it writes nothing. */
fx_status fx_tiles_predict(const fx_tiles *tiles, fx_coding *coding, const void *values,
                           fx_room *out, fx_error *err);
void fx_tiles_release(fx_tiles *tiles);

#endif
