/* A pipe as an input. Models are read out of order, so it is first copied to a private file in
 * TMPDIR, which goes when the input is released. */
#ifndef FX_CORE_BASE_SPOOL_H
#define FX_CORE_BASE_SPOOL_H

#include "core/base/input.h"

/* True for "-", which is standard input, and for the name of a pipe or a socket. */
bool fx_is_stream(const char *path);
fx_status fx_input_spool(fx_input *input, const char *path, fx_error *err);

/* Such a file for any other bytes that come only in order. */
fx_status fx_spool_create(fx_input *input, fx_error *err);
fx_status fx_spool_append(fx_input *input, const uint8_t *piece, size_t size, fx_error *err);
/* After the last append, so that fx_input_check_unchanged passes. */
fx_status fx_spool_finish(fx_input *input, fx_error *err);

#endif
