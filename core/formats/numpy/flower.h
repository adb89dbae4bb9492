/* Flower's examples save a round with numpy.savez, which pickles what is not an array: a Parameters
 * object with the bytes of each .npy, or a list of arrays of unlike shapes. */
#ifndef FX_CORE_FORMATS_NUMPY_FLOWER_H
#define FX_CORE_FORMATS_NUMPY_FLOWER_H

#include "core/formats/zip/read.h"

/* If one member of the open npz holds such a round, that becomes the model, as arr_0, arr_1... */
fx_status fx_read_flower_round(fx_model *model, fx_error *err);

/* The same for one .npy of objects. Outside an npz, that may also be a dict of arrays, which keep
 * their names. It adds nothing if it is neither. */
fx_status fx_read_pickled_arrays(fx_model *model, const fx_zip_entry *entry, fx_error *err);

#endif
