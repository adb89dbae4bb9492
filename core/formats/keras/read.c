/* Opens an HDF5 file, without trusting libhdf5 with it, and tells its Keras layout. */
#include "core/formats/keras/file.h"

#ifdef FX_HDF5_LIBRARY
#include <sys/stat.h>

#include "core/base/path.h"
#include "core/formats/keras/rehearsal.h"

/* A model must not be able to pull in other files. */
static herr_t refuse_link(const char *file, const char *group, const char *other_file,
                          const char *object, unsigned *flags, hid_t access, void *user)
{
    (void)file, (void)group, (void)other_file, (void)object, (void)flags, (void)access, (void)user;
    return -1;
}

/* HDF5 opens only by name, and the model's path may lead to another file by now. /proc has a name
 * for the open file itself; without /proc, the path must at least still lead to it. */
static fx_status open_same_file(const fx_model *model, hid_t *file, fx_error *err)
{
    fx_label descriptor = fx_label_printf("/proc/self/fd/%d", model->input.fd);
    struct stat held, named;
    const char *name = stat(descriptor.text, &named) == 0 ? descriptor.text : model->path;
    bool is_same = fstat(model->input.fd, &held) == 0 && stat(name, &named) == 0 &&
                   fx_same_file(&held, &named);
    /* HDF5 also refuses a file that has lost its last name. */
    if (!is_same || held.st_nlink == 0)
        return fx_fail_with_hint(err, FX_ERR_IO,
                                 "wait until its writer has finished, and try again",
                                 "the file was replaced or removed while it was being read");
    *file = fx_h5.H5Fopen(name, H5F_ACC_RDONLY, fx_h5.file_access);
    return FX_OK;
}

static fx_status read_index(fx_model *model, fx_error *err)
{
    fx_keras_file *keras = model->state;
    keras->group_access = fx_h5.H5Pcreate(*fx_h5.H5P_CLS_GROUP_ACCESS_ID_g);
    keras->dataset_access = fx_h5.H5Pcreate(*fx_h5.H5P_CLS_DATASET_ACCESS_ID_g);
    FX_TRY(open_same_file(model, &keras->file, err));
    if (keras->file < 0 || fx_h5.H5Pset_elink_cb(keras->group_access, refuse_link, NULL) < 0 ||
        fx_h5.H5Pset_elink_cb(keras->dataset_access, refuse_link, NULL) < 0)
        return fx_reject(err, "HDF5 cannot read it: its header does not fit the rest of the file");

    FX_TRY(fx_keras_find_moments(model, err));
    if (fx_h5.H5Lexists(keras->file, "model_weights", H5P_DEFAULT) > 0)
        return fx_keras_read_legacy(model, "/model_weights/", err);
    if (fx_h5.H5Aexists(keras->file, "layer_names") == 0 &&
        fx_h5.H5Aexists(keras->file, "layer_names0") == 0)
        return fx_keras_read_links(model, err);
    return fx_keras_read_legacy(model, "/", err);
}

static fx_status prepare(fx_model *model, fx_error *err)
{
    model->class = &fx_keras_model;
    model->state = FX_NEW(&model->arena, fx_keras_file, 1);
    return model->state ? fx_hdf5_load(err) : fx_out_of_memory(err);
}

/* Makes every call into HDF5 that the parent may come to make. */
static fx_status read_in_child(fx_model *model, fx_error *err)
{
    FX_TRY(prepare(model, err));
    FX_TRY(read_index(model, err));
    for (size_t i = 0; i < model->count; i++) {
        fx_reader *reader;
        fx_status st = fx_reader_new(&reader, model, &model->tensors[i], err);
        fx_reader_free(reader);
        FX_TRY(st);
    }
    model->class->release(model->state);
    return FX_OK;
}

/* Where a child starts: before `main` in a program, and in a shared library as the entry point
 * that the Makefile names. Nothing calls an entry point, so x86's stack is not as after a call. */
#ifdef __x86_64__
__attribute__((force_align_arg_pointer))
#endif
__attribute__((constructor)) void
fx_keras_child(void)
{
    fx_rehearsal_serve(read_in_child);
}

/* libhdf5 trusts its input, and a damaged file can crash or hang it. So a child process reads the
 * file first, and only a file that it got through, and that is still the same, is opened here. */
static fx_status rehearse(fx_model *model, fx_error *err)
{
    /* Far more than a sound file needs, even on a busy machine or a slow network disk. */
    enum { LEAST_CPU_SECONDS = 10, BYTES_PER_CPU_SECOND = 16 << 20, WAIT_PER_CPU_SECOND = 6 };
    unsigned seconds = LEAST_CPU_SECONDS + (unsigned)(model->size / BYTES_PER_CPU_SECOND);
    fx_status st =
        fx_rehearse(model, (fx_rehearsal_limits){seconds, seconds * WAIT_PER_CPU_SECOND}, err);
    FX_TRY(fx_input_check_unchanged(&model->input, err));
    return st;
}

fx_status fx_keras_read(fx_model *model, const fx_read_options *options, fx_error *err)
{
    (void)options;
    FX_TRY(rehearse(model, err));
    fx_hdf5_lock();
    fx_status st = prepare(model, err);
    if (st == FX_OK)
        st = read_index(model, err);
    fx_hdf5_unlock();
    return st;
}

#endif
