/* The header of NumPy's .npy: a magic string, a length, and a Python dict literal. */
#ifndef FX_CORE_FORMATS_NPY_H
#define FX_CORE_FORMATS_NPY_H

#include "core/base/limits.h"
#include "core/model/model.h"

enum { FX_NPY_MAX_HEADER = 10012 }; /* NumPy's own limit, and what comes before. */

typedef struct {
    size_t size; /* Of the header, and so where the data starts. */
    fx_dtype dtype;
    bool big_endian, fortran_order;
    bool unsupported; /* Parsing failed for the dtype, and not for damage. */
    size_t rank;
    uint64_t shape[FX_MAX_RANK];
} fx_npy_header;

/* `start` is the first bytes of the array, up to FX_NPY_MAX_HEADER. */
fx_status fx_npy_parse(fx_npy_header *header, fx_span start, fx_error *err);

bool fx_numpy_has(fx_dtype dtype);
void fx_npy_append_header(fx_buf *out, const fx_tensor *tensor);

#endif
