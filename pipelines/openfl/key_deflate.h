/* Deflate (RFC 1951) for a codebook's keys: words of four bytes that differ only in the first. */
#ifndef FX_PIPELINES_OPENFL_KEY_DEFLATE_H
#define FX_PIPELINES_OPENFL_KEY_DEFLATE_H

#include "core/base/pool.h"

typedef struct {
    const uint8_t *keys; /* The first byte of each word. Eight more bytes must be readable. */
    size_t count;        /* At most a chunk's values. */
    uint32_t tail;       /* The other three bytes, the lowest first. */
    bool is_last;
} fx_key_piece;

/* Replaces `out` with blocks that end on a byte boundary, so that pieces can be joined. */
fx_status fx_deflate_keys(const fx_key_piece *piece, fx_buf *out, fx_scratch *scratch,
                          fx_error *err);

#endif
