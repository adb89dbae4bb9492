/* Finds where a Keras file keeps what its optimizer has learnt. */
#include "core/formats/keras/file.h"

#ifdef FX_HDF5_LIBRARY

typedef struct {
    fx_model *model;
    fx_status status;
    fx_error *err;
} search;

/* The state is every array and the count of steps. A lone float is a setting, such as the rate. */
static fx_status note_dataset(fx_model *model, const char *path, fx_error *err)
{
    const fx_keras_file *keras = model->state;
    hid_t id = fx_h5.H5Dopen2(keras->file, path, keras->dataset_access);
    hid_t type = fx_h5.H5Dget_type(id), space = fx_h5.H5Dget_space(id);
    bool is_state =
        fx_h5.H5Sget_simple_extent_ndims(space) > 0 || fx_h5.H5Tget_class(type) == H5T_INTEGER;
    fx_extent extent = {fx_h5.H5Dget_offset(id), fx_h5.H5Dget_storage_size(id)};
    extent.offset = FX_MIN(extent.offset, model->size); /* A compressed one has no one place. */
    fx_hdf5_close(space);
    fx_hdf5_close(type);
    fx_hdf5_close(id);
    return is_state && extent.size ? fx_model_add_moment(model, extent, err) : FX_OK;
}

/* A model with several optimizers files each under its attribute, such as d_optimizer. */
static herr_t visit(hid_t group, const char *path, const H5L_info_t *info, void *user)
{
    (void)group;
    search *s = user;
    bool is_optimizers = fx_starts_with(path, "optimizer_weights/") ||
                         fx_starts_with(path, "optimizer/") || strstr(path, "optimizer/vars/");
    if (is_optimizers && info->type == H5L_TYPE_HARD && fx_keras_is_dataset(s->model, path))
        s->status = note_dataset(s->model, path, s->err);
    return s->status != FX_OK;
}

fx_status fx_keras_find_moments(fx_model *model, fx_error *err)
{
    const fx_keras_file *keras = model->state;
    search s = {.model = model, .err = err};
    herr_t result = fx_h5.H5Lvisit(keras->file, H5_INDEX_NAME, H5_ITER_NATIVE, visit, &s);
    return result < 0 ? fx_reject(err, "HDF5 cannot read its groups") : s.status;
}

#endif
