/* Makes tensors of datasets. HDF5 only locates the data; an ordinary dataset is then read like any
 * other file's. */
#include "core/formats/keras/file.h"

#ifdef FX_HDF5_LIBRARY
#include <stdlib.h>

#include "core/base/inflate.h"

static bool find_dtype(hid_t type, fx_dtype *dtype)
{
    H5T_class_t class = fx_h5.H5Tget_class(type);
    fx_kind kind = class == H5T_FLOAT                        ? FX_KIND_FLOAT
                   : fx_h5.H5Tget_sign(type) == H5T_SGN_NONE ? FX_KIND_UNSIGNED
                                                             : FX_KIND_SIGNED;
    for (int i = 0; (class == H5T_FLOAT || class == H5T_INTEGER) && i < FX_DTYPE_COUNT; i++) {
        *dtype = (fx_dtype)i;
        if (fx_h5.types[i] && fx_dtypes[i].kind == kind &&
            fx_dtypes[i].size == fx_h5.H5Tget_size(type))
            return true;
    }
    return false;
}

typedef struct {
    const char *path;
    hid_t id, type, space, creation;
} dataset;

static fx_status check_filters(const dataset *d, fx_error *err)
{
    for (int i = 0; i < fx_h5.H5Pget_nfilters(d->creation); i++) {
        char name[32] = "";
        H5Z_filter_t filter = fx_h5.H5Pget_filter2(d->creation, (unsigned)i, NULL, NULL, NULL,
                                                   sizeof name - 1, name, NULL);
        if (filter >= 0 && fx_h5.H5Zfilter_avail(filter) <= 0)
            return fx_fail_with_hint(err, FX_ERR_DATA, "save it with gzip, or without compression",
                                     "it is compressed with '%s' (filter %d), which this libhdf5 "
                                     "does not have",
                                     name, filter);
    }
    return FX_OK;
}

/* From version 2 of the superblock, an object's header has a checksum. If that is right and the
 * dataset still does not open, it is of a kind that this HDF5 does not know. */
static bool is_too_new(const fx_model *model, const char *path)
{
    enum { VERSION_AT = 8, HAS_CHECKSUMS = 2 };
    const fx_keras_file *keras = model->state;
    uint8_t version;
    return fx_input_read(&model->input, VERSION_AT, &version, 1, &(fx_error){0}) == FX_OK &&
           version >= HAS_CHECKSUMS &&
           fx_h5.H5Aexists_by_name(keras->file, path, "any", keras->dataset_access) >= 0;
}

static fx_status add_dataset(fx_model *model, const char *name, const dataset *d, fx_error *err)
{
    if (d->id < 0 && is_too_new(model, d->path))
        return fx_fail_with_hint(err, FX_ERR_DATA, "save it without h5py's libver='latest'",
                                 "it is in a layout that is newer than this libhdf5");
    hsize_t sizes[H5S_MAX_RANK];
    uint64_t shape[H5S_MAX_RANK];
    int rank = fx_h5.H5Sget_simple_extent_ndims(d->space);
    if (rank < 0 || rank > H5S_MAX_RANK ||
        fx_h5.H5Sget_simple_extent_dims(d->space, sizes, NULL) < 0)
        return fx_reject(err, "HDF5 cannot read its dataset");
    for (int i = 0; i < rank; i++)
        shape[i] = sizes[i];
    fx_tensor tensor = {.name = name,
                        .rank = (size_t)rank,
                        .shape = shape,
                        .stored_size = fx_h5.H5Dget_storage_size(d->id)};
    FX_TRY(fx_tensor_count_values(&tensor, err));
    if (!find_dtype(d->type, &tensor.dtype))
        return fx_fail_with_hint(err, FX_ERR_DATA, "save the weights as float32",
                                 "its dtype is not a plain number");
    H5D_layout_t layout = fx_h5.H5Pget_layout(d->creation);
    if (layout == H5D_VIRTUAL || fx_h5.H5Pget_external_count(d->creation) != 0)
        return fx_reject(err, "its data is in another file");
    FX_TRY(check_filters(d, err));

    haddr_t offset = fx_h5.H5Dget_offset(d->id);
    uint64_t size = fx_tensor_size(&tensor);
    bool fits = tensor.stored_size <= model->size &&
                (layout == H5D_CHUNKED ? size / FX_DEFLATE_MAX_RATIO <= tensor.stored_size
                                       : size == tensor.stored_size);
    if (!fits || (size && layout == H5D_CONTIGUOUS && offset > model->size - size))
        return fx_reject(err, "its data does not fit its shape %s",
                         fx_tensor_shape_label(&tensor).text);
    if (size && layout == H5D_CONTIGUOUS && fx_h5.H5Tequal(d->type, fx_h5.types[tensor.dtype]) > 0)
        tensor.offset = offset;
    else if (size)
        tensor.detail = d->path;
    return fx_model_add(model, &tensor, err);
}

fx_status fx_keras_add_dataset(fx_model *model, const char *path, const char *name, fx_error *err)
{
    const fx_keras_file *keras = model->state;
    dataset d = {.path = path, .id = fx_h5.H5Dopen2(keras->file, path, keras->dataset_access)};
    d.type = fx_h5.H5Dget_type(d.id);
    d.space = fx_h5.H5Dget_space(d.id);
    d.creation = fx_h5.H5Dget_create_plist(d.id);
    fx_status st = add_dataset(model, name, &d, err);
    fx_hdf5_close(d.creation);
    fx_hdf5_close(d.space);
    fx_hdf5_close(d.type);
    fx_hdf5_close(d.id);
    return fx_wrap(err, st, "tensor '%s'", name);
}

bool fx_keras_is_dataset(const fx_model *model, const char *path)
{
    const fx_keras_file *keras = model->state;
    hid_t id = fx_h5.H5Dopen2(keras->file, path, keras->dataset_access);
    fx_hdf5_close(id);
    return id > 0;
}

/* A compressed or big-endian dataset, which Keras itself never writes, is read whole. */
static fx_status read_whole(fx_reader *reader, fx_error *err)
{
    const fx_keras_file *keras = reader->model->state;
    const fx_tensor *tensor = reader->tensor;
    FX_TRY(fx_hdf5_load(err));
    FX_TRY(fx_input_check_unchanged(&reader->model->input, err));
    void *values = fx_reader_hold_whole(reader, fx_tensor_size(tensor));
    if (!values)
        return fx_out_of_memory(err);
    hid_t id = fx_h5.H5Dopen2(keras->file, tensor->detail, keras->dataset_access);
    herr_t result =
        fx_h5.H5Dread(id, fx_h5.types[tensor->dtype], H5S_ALL, H5S_ALL, H5P_DEFAULT, values);
    fx_hdf5_close(id);
    return result < 0 ? fx_reject(err, "HDF5 cannot read its data") : FX_OK;
}

static fx_status open_reader(fx_reader *reader, fx_error *err)
{
    if (!reader->tensor->detail)
        return fx_reader_open_plain(reader, err);
    fx_hdf5_lock();
    fx_status st = read_whole(reader, err);
    fx_hdf5_unlock();
    return st;
}

static void close_file(void *state)
{
    const fx_keras_file *keras = state;
    fx_hdf5_lock();
    fx_hdf5_close(keras->group_access);
    fx_hdf5_close(keras->dataset_access);
    if (keras->file > 0)
        fx_h5.H5Fclose(keras->file);
    fx_hdf5_unlock();
}

const fx_model_class fx_keras_model = {
    .open = open_reader, .release = close_file, .order_arrays = fx_keras_order_arrays};

#endif
