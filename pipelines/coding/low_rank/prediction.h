/* The low-rank form of a chunk. The product of its tile's factors is added to the base, and what
 * follows is a chunk of any other form, against that prediction. */
#ifndef FX_PIPELINES_CODING_LOW_RANK_PREDICTION_H
#define FX_PIPELINES_CODING_LOW_RANK_PREDICTION_H

#include "pipelines/stage.h"

/* Holds the decoded factors of the latest two tiles, for many threads. NULL if memory ran out. */
fx_factor_cache *fx_factor_cache_new(void);
void fx_factor_cache_free(fx_factor_cache *cache);

/* Both make the prediction the base of `coding`, on its scratch. The first writes the start of the
 * form for `values`, given the stored factors of the tile that begins at `first_chunk`. */
fx_status fx_prediction_write(fx_coding *coding, const void *values, uint64_t first_chunk,
                              fx_span factors, fx_factor_cache *cache, fx_room *out, fx_error *err);
/* `stored` starts with FX_FORM_PREDICTED, and moves on to the chunk that follows. */
fx_status fx_prediction_read(fx_coding *coding, fx_span *stored, fx_error *err);

#endif
