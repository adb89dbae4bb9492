/* Loads libhdf5, or says that fx was built without it. */
#include "core/formats/keras/hdf5.h"

#ifdef FX_HDF5_LIBRARY
#include <dlfcn.h>
#include <pthread.h>

fx_hdf5 fx_h5;

static pthread_mutex_t library_lock = PTHREAD_MUTEX_INITIALIZER;
static bool loaded;

void fx_hdf5_lock(void)
{
    pthread_mutex_lock(&library_lock);
}

void fx_hdf5_unlock(void)
{
    pthread_mutex_unlock(&library_lock);
}

static bool find_symbol(void *library, const char *name, void *pointer)
{
    void *address = dlsym(library, name);
    memcpy(pointer, &address, sizeof address);
    return address;
}

static void load(void)
{
    void *library = dlopen(FX_HDF5_LIBRARY, RTLD_LAZY | RTLD_LOCAL);
    loaded = library;
#define FIND(name) loaded = loaded && find_symbol(library, #name, &fx_h5.name);
    FX_HDF5_SYMBOLS(FIND)
    if (!loaded)
        return;
    fx_h5.H5dont_atexit(); /* Its handler can crash after a failed write. */
    loaded = fx_h5.H5open() >= 0;

    hid_t half = fx_h5.H5Tcopy(*fx_h5.H5T_IEEE_F32LE_g);
    fx_h5.H5Tset_fields(half, 15, 10, 5, 0, 10);
    fx_h5.H5Tset_size(half, 2);
    fx_h5.H5Tset_ebias(half, 15);
    const hid_t types[FX_DTYPE_COUNT] = {[FX_U8] = *fx_h5.H5T_STD_U8LE_g,
                                         [FX_I8] = *fx_h5.H5T_STD_I8LE_g,
                                         [FX_U16] = *fx_h5.H5T_STD_U16LE_g,
                                         [FX_I16] = *fx_h5.H5T_STD_I16LE_g,
                                         [FX_U32] = *fx_h5.H5T_STD_U32LE_g,
                                         [FX_I32] = *fx_h5.H5T_STD_I32LE_g,
                                         [FX_U64] = *fx_h5.H5T_STD_U64LE_g,
                                         [FX_I64] = *fx_h5.H5T_STD_I64LE_g,
                                         [FX_F16] = half,
                                         [FX_F32] = *fx_h5.H5T_IEEE_F32LE_g,
                                         [FX_F64] = *fx_h5.H5T_IEEE_F64LE_g};
    memcpy(fx_h5.types, types, sizeof types);

    fx_h5.file_access = fx_h5.H5Pcreate(*fx_h5.H5P_CLS_FILE_ACCESS_ID_g);
    fx_h5.H5Pset_file_locking(fx_h5.file_access, false, true); /* It fails on some NFS mounts. */
    fx_h5.H5Pset_fclose_degree(fx_h5.file_access, H5F_CLOSE_STRONG);
}

fx_status fx_hdf5_load(fx_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (!loaded)
        return fx_fail_with_hint(err, FX_ERR_IO, "install the HDF5 library: libhdf5-dev brings it",
                                 "Keras files need " FX_HDF5_LIBRARY ", which cannot be loaded");
    fx_h5.H5Eset_auto2(H5E_DEFAULT, NULL, NULL); /* It would print; the setting is per thread. */
    return FX_OK;
}

void fx_hdf5_close(hid_t id)
{
    if (id > 0)
        fx_h5.H5Idec_ref(id);
}

#else

static fx_status not_built(fx_error *err)
{
    return fx_fail_with_hint(err, FX_ERR_IO, "install libhdf5-dev, and build fx again",
                             "this fx was built without HDF5, which Keras files need");
}

fx_status fx_keras_read(fx_model *model, const fx_read_options *options, fx_error *err)
{
    (void)model, (void)options;
    return not_built(err);
}

fx_status fx_keras_write(const fx_model *model, fx_outfile *out, const fx_write_options *options,
                         fx_error *err)
{
    (void)model, (void)out, (void)options;
    return not_built(err);
}

fx_status fx_hdf5_fill(const fx_model *model, fx_outfile *out, const fx_write_options *options,
                       fx_error *err)
{
    return fx_keras_write(model, out, options, err);
}

#endif
