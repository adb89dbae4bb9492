/* NumPy's arrays as a pickle has them. */
#ifndef FX_CORE_FORMATS_NUMPY_PICKLED_H
#define FX_CORE_FORMATS_NUMPY_PICKLED_H

#include "core/formats/pickle/pickle.h"
#include "core/formats/zip/read.h"

bool fx_py_is_array(const fx_py *value);
bool fx_py_is_scalar(const fx_py *value);
/* What an array of objects holds, as a sequence; empty for any other value. */
fx_py *fx_py_objects(const fx_py *value);

/* Adds an array or a scalar, and keeps its values in memory. One that is not of numbers becomes an
 * omission. `room` starts as FX_MAX_PICKLE_REPEATS times the size of the pickle. */
fx_status fx_add_pickled_array(fx_model *model, const char *name, const fx_py *value,
                               uint64_t *room, fx_error *err);
/* The same for the pickle of one array, of protocol 3 or later, which is a range of `source`. The
 * values stay there, so `source` must outlive the model. */
fx_status fx_add_lone_pickle(fx_model *model, const char *name, const fx_input *source,
                             uint64_t start, uint64_t size, fx_error *err);

/* Flower's examples save a round with numpy.savez, which pickles what is not an array: a Parameters
 * object with the bytes of each .npy, or a list of arrays of unlike shapes. */

/* If one member of the open npz holds such a round, that becomes the model, as arr_0, arr_1... */
fx_status fx_read_flower_round(fx_model *model, fx_error *err);

/* The same for one .npy of objects. Outside an npz, that may also be a dict of arrays, which keep
 * their names. It adds nothing if it is neither. */
fx_status fx_read_pickled_arrays(fx_model *model, const fx_zip_entry *entry, fx_error *err);

#endif
