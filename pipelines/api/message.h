/* A message is a compact proto in memory. */
#ifndef FX_PIPELINES_API_MESSAGE_H
#define FX_PIPELINES_API_MESSAGE_H

#include "pipelines/api/snapshot.h"
#include "pipelines/pbuf/pack.h"

/* Hands a buffer to the caller if `st` is FX_OK, and else releases it. */
fx_status fx_bytes_take(fx_bytes **bytes, fx_buf *buf, fx_status st, fx_error *err);

/* Sets the audience and the format itself. Without a pipeline in `options`, the message is exact:
 * zstd, and the pipe's encryption. */
fx_status fx_message_write(fx_bytes **message, const fx_pipe *pipe, const fx_model *model,
                           fx_pack_options options, fx_error *err);

/* Reads the index and the note. The model borrows the bytes. Free it even after a failure. */
fx_status fx_message_open(fx_model **file, const char *name, const fx_pipe *pipe, fx_bytes message,
                          fx_error *err);

#endif
