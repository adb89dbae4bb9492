/* Writes a zip of stored members. libzip cannot serve here: it pulls each member in its own time,
 * renames its own temporary file, and does not align the data for PyTorch's mmap. */
#ifndef FX_CORE_FORMATS_ZIP_WRITE_H
#define FX_CORE_FORMATS_ZIP_WRITE_H

#include "core/base/outfile.h"
#include "core/formats/zip/read.h"

/* Starts as {.out = ...}, on an output that seeks. */
typedef struct {
    fx_outfile *out;
    fx_buf directory, name, header;
    uint64_t members, member_start, member_size;
    uint32_t crc;
} fx_zip_writer;

/* A member is `begin`, then writes that add up to `size`, then `end`. */
fx_status fx_zip_begin(fx_zip_writer *zip, const char *name, const char *suffix, uint64_t size,
                       fx_error *err);
fx_status fx_zip_write(fx_zip_writer *zip, fx_span data, fx_error *err);
fx_status fx_zip_end(fx_zip_writer *zip, fx_error *err);
/* All three. */
fx_status fx_zip_add(fx_zip_writer *zip, const char *name, fx_span data, fx_error *err);
/* Likewise, with a member of another zip. */
fx_status fx_zip_copy(fx_zip_writer *zip, const fx_model *from, const fx_zip_entry *entry,
                      fx_error *err);

fx_status fx_zip_finish(fx_zip_writer *zip, fx_error *err);
void fx_zip_writer_release(fx_zip_writer *zip);

#endif
