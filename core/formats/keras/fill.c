/* An ordinary dataset is overwritten where it lies, so the structure of the template stays.
 * Only a compressed or big-endian one, which Keras itself never writes, goes through HDF5. */
#include "core/formats/keras/fill.h"

#include "core/formats/keras/hdf5.h"

#ifdef FX_HDF5_LIBRARY
#include <stdlib.h>

typedef struct {
    const fx_model *template;
    fx_outfile *out;
    const fx_tensor *target; /* In the template. */
    fx_buf values;           /* Gathered for a dataset that is not ordinary. */
} filler;

/* Reads the values back, because some of HDF5's filters round them. Closing the dataset in between
 * empties its cache. */
static fx_status store(const filler *f, hid_t file, void *stored, fx_error *err)
{
    hid_t type = fx_h5.types[f->target->dtype];
    hid_t dataset = fx_h5.H5Dopen2(file, f->target->detail, H5P_DEFAULT);
    bool done = fx_h5.H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, f->values.data) >= 0;
    fx_hdf5_close(dataset);
    dataset = fx_h5.H5Dopen2(file, f->target->detail, H5P_DEFAULT);
    done = done && fx_h5.H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, stored) >= 0;
    fx_hdf5_close(dataset);
    if (!done)
        return fx_fail(err, FX_ERR_IO, "HDF5 cannot write tensor '%s'", f->target->name);
    if (memcmp(stored, f->values.data, f->values.size) != 0)
        return fx_fail_with_hint(err, FX_ERR_DATA, "save the template again from Keras",
                                 "'%s' stores tensor '%s' in a way that would change its values",
                                 f->template->path, f->target->name);
    return FX_OK;
}

static fx_status write_dataset(const char *path, void *user, fx_error *err)
{
    const filler *f = user;
    void *stored = fx_allocate_large(f->values.size);
    fx_hdf5_lock();
    fx_status st = stored && !f->values.failed ? fx_hdf5_load(err) : fx_out_of_memory(err);
    if (st == FX_OK) {
        hid_t file = fx_h5.H5Fopen(path, H5F_ACC_RDWR, fx_h5.file_access);
        st = store(f, file, stored, err);
        if (fx_h5.H5Fclose(file) < 0 && st == FX_OK)
            st = fx_fail_errno(err, FX_ERR_IO, "HDF5 cannot write the file");
    }
    fx_hdf5_unlock();
    free(stored);
    return st;
}

static fx_status fill_chunk(void *user, const fx_chunk *chunk, fx_error *err)
{
    filler *f = user;
    f->target = &f->template->tensors[chunk->position];
    if (!f->target->detail)
        return fx_hdf5_patch(f->out, f->target->offset, chunk, err);
    if (chunk->index == 0)
        f->values.size = 0;
    fx_buf_append(&f->values, chunk->values.data, chunk->values.size);
    return chunk->last ? fx_outfile_lend(f->out, write_dataset, f, err) : FX_OK;
}

fx_status fx_hdf5_patch(fx_outfile *out, uint64_t start, const fx_chunk *chunk, fx_error *err)
{
    uint64_t offset = start + chunk->index * FX_CHUNK_VALUES * fx_dtype_size(chunk->tensor->dtype);
    return chunk->count ? fx_outfile_patch(out, offset, chunk->values.data, chunk->values.size, err)
                        : FX_OK;
}

fx_status fx_hdf5_fill(const fx_model *model, fx_outfile *out, const fx_write_options *options,
                       fx_error *err)
{
    filler f = {.template = options->template, .out = out};
    FX_TRY(fx_copy_bytes(&f.template->input, 0, f.template->input.size, out, err));
    FX_TRY(fx_input_check_unchanged(&f.template->input, err));
    FX_TRY(fx_erase_moments(f.template, (fx_extent){0, UINT64_MAX}, out, err));
    fx_status st =
        fx_walk(model, &(fx_visitor){.finish = fill_chunk, .user = &f}, options->ctx, err);
    fx_buf_release(&f.values);
    return st;
}

#endif
