/* The files of Keras 3: .weights.h5, and .keras, which is a zip of one and its config.json. */
#ifndef FX_CORE_FORMATS_KERAS_ARCHIVE_H
#define FX_CORE_FORMATS_KERAS_ARCHIVE_H

#include "core/formats/format.h"

bool fx_keras_is_archive(fx_span head);
/* Reads any Keras file. Of an archive, the model's input becomes a copy of the weights, and the
 * zip its `owned` model. */
fx_status fx_keras_open(fx_model *model, const fx_read_options *options, fx_error *err);
fx_status fx_keras_fill(const fx_model *model, fx_outfile *out, const fx_write_options *options,
                        fx_error *err);
fx_status fx_keras_check_copy_name(const fx_model *template, const char *path, fx_error *err);
/* Appends nothing if the model came from no archive. */
fx_status fx_keras_load_config(const fx_model *model, fx_buf *config, fx_error *err);

#endif
