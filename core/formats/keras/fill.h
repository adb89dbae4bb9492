/* Copies an HDF5 file, with other values in its datasets. */
#ifndef FX_CORE_FORMATS_KERAS_FILL_H
#define FX_CORE_FORMATS_KERAS_FILL_H

#include "core/formats/format.h"
#include "core/model/walk.h"

/* Puts a chunk in its place in the ordinary dataset that begins at `start`. */
fx_status fx_hdf5_patch(fx_outfile *out, uint64_t start, const fx_chunk *chunk, fx_error *err);

#endif
