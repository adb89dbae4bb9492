/* Copies an HDF5 file, with other values in its datasets. */
#ifndef FX_CORE_FORMATS_KERAS_FILL_H
#define FX_CORE_FORMATS_KERAS_FILL_H

#include "core/formats/format.h"
#include "core/model/walk.h"

/* The `fill` of a format, for an empty output that seeks. The template's input is the HDF5 file.
 * Each of its tensors has either the `offset` of plain little-endian values, or the path of its
 * dataset as its `detail`. */
fx_status fx_hdf5_fill(const fx_model *model, fx_outfile *out, const fx_write_options *options,
                       fx_error *err);

/* Puts a chunk in its place in the ordinary dataset that begins at `start`. */
fx_status fx_hdf5_patch(fx_outfile *out, uint64_t start, const fx_chunk *chunk, fx_error *err);

#endif
