/* Reads a zip through libzip, and arrays that lie in its members: PyTorch's and NumPy's. */
#ifndef FX_CORE_FORMATS_ZIP_READ_H
#define FX_CORE_FORMATS_ZIP_READ_H

#include "core/model/model.h"

/* For probes: as much of the first member's name as `head` has. Empty if it starts with none. */
fx_span fx_zip_first_name(fx_span head);

/* Makes the model, whose input is a zip, one whose tensors' details are fx_zip_array. */
fx_status fx_zip_open(fx_model *model, fx_error *err);

/* How much of a member to hold at a time when passing over it. */
enum { FX_ZIP_PIECE = 64 << 10 };

typedef struct {
    const char *name;
    uint64_t index, size, stored_size;
    bool has_crc, seekable;
    const fx_input *source; /* Only of a loose entry, which starts at `start` of this. */
    uint64_t start;
} fx_zip_entry;

/* Bytes that are in no archive, to be read as a member is. The model need not be a zip. */
fx_zip_entry fx_zip_loose(fx_model *model, const char *name, const fx_input *source, uint64_t start,
                          uint64_t size);

size_t fx_zip_count(const fx_model *model);
fx_status fx_zip_entry_at(const fx_model *model, size_t index, fx_zip_entry *entry, fx_error *err);
/* `entry->name` is NULL if there is no such member. */
fx_status fx_zip_find(const fx_model *model, const char *name, fx_zip_entry *entry, fx_error *err);

/* Holds the name in each member's own header to the directory: no CRC covers names. */
fx_status fx_zip_check_names(const fx_model *model, fx_error *err);

/* Starts as {model, entry}. Reading backward in a deflated member starts it over. */
typedef struct {
    const fx_model *model;
    fx_zip_entry entry;
    struct zip_file *file;
    bool has_jumped;
    uint64_t position;
} fx_zip_member;

fx_status fx_zip_read(fx_zip_member *member, uint64_t offset, void *to, size_t size, fx_error *err);
/* Checks the CRC, once for each member. It costs nothing more after reading the member in order. */
fx_status fx_zip_verify(fx_zip_member *member, fx_error *err);
void fx_zip_member_release(fx_zip_member *member);
/* Appends a whole member, verified. The caller has checked its size. */
fx_status fx_zip_load(const fx_model *model, const fx_zip_entry *entry, fx_buf *contents,
                      fx_error *err);
/* Copies a whole member, verified, to a temporary file. Release `copy` even after a failure. */
fx_status fx_zip_spool(fx_zip_member *member, fx_input *copy, fx_error *err);

typedef struct {
    fx_zip_entry entry;
    uint64_t offset;         /* In bytes. */
    const uint64_t *strides; /* In values; NULL for row-major order. */
    bool big_endian;
} fx_zip_array;

/* Adds a tensor to the model, after checking that it lies within its member. Copies everything. */
fx_status fx_zip_add_array(fx_model *model, fx_tensor tensor, fx_zip_array array, fx_error *err);

/* True if two tensors of one model are the same memory. */
bool fx_zip_same_array(const fx_tensor *a, const fx_tensor *b);

/* For read.c, which owns the rest of the class. */
extern const fx_model_class fx_zip_model;
void fx_zip_close(void *state);

#endif
