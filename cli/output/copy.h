/* Copying a file's bytes as they are. */
#ifndef FX_CLI_OUTPUT_COPY_H
#define FX_CLI_OUTPUT_COPY_H

#include "core/base/input.h"
#include "core/base/outfile.h"

/* Writes all of `input` to `path`, or nothing if the input changes meanwhile. */
fx_status cli_copy_input(const fx_input *input, const char *path, fx_outfile_options options,
                         fx_error *err);

#endif
