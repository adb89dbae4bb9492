/* Lossless coding of one chunk: the zstd stage, and what quantize uses for whatever stays exact. */
#ifndef FX_PIPELINES_CODING_LOSSLESS_H
#define FX_PIPELINES_CODING_LOSSLESS_H

#include "pipelines/stage.h"

/* At the hasty level, values with few zeros are stored as they are. */
enum { FX_LOSSLESS_HASTY_LEVEL = -1, FX_LOSSLESS_DEFAULT_LEVEL = 3 };

/* Appends to `out`, which has room for one byte more than the values. */
fx_status fx_lossless_encode(fx_span values, fx_dtype dtype, int level, fx_room *out,
                             fx_scratch *scratch, fx_error *err);
/* From a sample: a size that encoding will hardly get below. It is 0 if a sample cannot tell. */
size_t fx_lossless_least_size(fx_span values, fx_dtype dtype, int level);
/* `out->capacity` is the exact size of the values. */
fx_status fx_lossless_decode(fx_span stored, fx_dtype dtype, fx_room *out, fx_scratch *scratch,
                             fx_error *err);

/* The same for bytes that are not values, and whose size the decoder does not know. */
fx_status fx_lossless_encode_bytes(fx_span bytes, int level, fx_room *out, fx_scratch *scratch,
                                   fx_error *err);
fx_status fx_lossless_decode_bytes(fx_span stored, fx_room *out, fx_scratch *scratch,
                                   fx_error *err);

#endif
