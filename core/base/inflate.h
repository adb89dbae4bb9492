/* Reads a gzip stream from part of an input, never producing more than is asked for. */
#ifndef FX_CORE_BASE_INFLATE_H
#define FX_CORE_BASE_INFLATE_H

#include "core/base/input.h"

/* Deflate cannot expand by more than this, so a larger claim is refused without trying. */
enum { FX_DEFLATE_MAX_RATIO = 1032 };

typedef struct fx_gunzip fx_gunzip;

/* The stream is one block, for free(). */
fx_status fx_gunzip_new(fx_gunzip **stream, const fx_input *input, uint64_t offset, uint64_t size,
                        fx_error *err);
/* Produces exactly `size` bytes, or fails. */
fx_status fx_gunzip_read(fx_gunzip *stream, void *to, size_t size, fx_error *err);
/* Checks that the stream ends here, and its checksum. */
fx_status fx_gunzip_finish(fx_gunzip *stream, fx_error *err);

#endif
