/* A message is a compact proto in memory. */
#ifndef FX_PIPELINES_API_MESSAGE_H
#define FX_PIPELINES_API_MESSAGE_H

#include "pipelines/api/snapshot.h"
#include "pipelines/pbuf/pack.h"

/* Sets the audience and the format itself. Without a pipeline in `options`, the message is exact:
 * zstd, and the pipe's encryption. */
fx_status fx_message_write(fx_bytes **message, const fx_pipe *pipe, const fx_model *model,
                           fx_pack_options options, fx_error *err);

/* Reads the index and the note into `file`, a new model, which then borrows the bytes. */
fx_status fx_message_open(fx_model *file, const fx_pipe *pipe, fx_bytes message, fx_error *err);

typedef struct {
    const char *what; /* Names the bytes in errors. */
    fx_heading demand;
    fx_snapshot *const *bases; /* Any may be NULL. */
    size_t base_count;
} fx_message_request;

/* A difference whose base is gone is still read if one of the bases is what it decodes to. */
fx_status fx_message_read(fx_snapshot **model, const fx_pipe *pipe, fx_bytes message,
                          const fx_message_request *request, fx_error *err);

#endif
