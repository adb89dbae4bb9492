/* The header of NumPy's .npy: a magic string, a length, and a Python dict literal. */
#ifndef FX_CORE_FORMATS_NUMPY_HEADER_H
#define FX_CORE_FORMATS_NUMPY_HEADER_H

#include "core/base/limits.h"
#include "core/formats/zip/read.h"

enum { FX_NPY_MAX_HEADER = 10012 }; /* NumPy's own limit, and what comes before. */

typedef struct {
    size_t size; /* Of the header, and so where the data starts. */
    fx_dtype dtype;
    bool big_endian, fortran_order;
    bool unsupported; /* Parsing failed for the dtype, and not for damage. */
    bool is_pickle;   /* It is unsupported as an array of objects. */
    size_t rank;
    uint64_t shape[FX_MAX_RANK];
} fx_npy_header;

/* `start` is the first bytes of the array, up to FX_NPY_MAX_HEADER. */
fx_status fx_npy_parse(fx_npy_header *header, fx_span start, fx_error *err);

/* Sets the dtype and the byte order from a code such as "<f4". */
fx_status fx_npy_read_type(fx_npy_header *header, const char *code, fx_error *err);
/* Adds the array whose values are the `size` bytes at `offset` of the entry. */
fx_status fx_npy_add(fx_model *model, const char *name, const fx_npy_header *header,
                     const fx_zip_entry *entry, uint64_t offset, uint64_t size, fx_error *err);

bool fx_numpy_has(fx_dtype dtype);
void fx_npy_append_header(fx_buf *out, const fx_tensor *tensor);

#endif
