/* libhdf5, loaded when a Keras file is first met: it and its many libraries would otherwise slow
 * the start of every command. FX_HDF5_LIBRARY is what to load, if fx was built with it: the soname,
 * or in a wheel a file beside us that brings the wheel's own copy. */
#ifndef FX_CORE_FORMATS_KERAS_HDF5_H
#define FX_CORE_FORMATS_KERAS_HDF5_H

#include "core/formats/format.h"

fx_status fx_keras_read(fx_model *model, const fx_read_options *options, fx_error *err);
fx_status fx_keras_write(const fx_model *model, fx_outfile *out, const fx_write_options *options,
                         fx_error *err);
/* The `fill` of a format, for an empty output that seeks. The template's input is the HDF5 file.
 * Each of its tensors has either the `offset` of plain little-endian values, or the path of its
 * dataset as its `detail`. */
fx_status fx_hdf5_fill(const fx_model *model, fx_outfile *out, const fx_write_options *options,
                       fx_error *err);

#ifdef FX_HDF5_LIBRARY
#include <hdf5.h>

/* The header's constants call into the library unless these are empty. */
#undef H5CHECK
#undef H5OPEN
#define H5CHECK
#define H5OPEN

/* For a name that the header maps to one of several versions of a function. */
#define FX_HDF5_VERSIONED(X, name) X(name)

/* clang-format off */
#define FX_HDF5_SYMBOLS(X) \
    FX_HDF5_VERSIONED(X, H5Lvisit) \
    X(H5dont_atexit) X(H5open) X(H5Eset_auto2) X(H5Idec_ref) X(H5Fopen) X(H5Fcreate) X(H5Fclose) \
    X(H5Gopen2) X(H5Gcreate2) X(H5Lexists) X(H5Aexists) X(H5Aopen) X(H5Acreate2) X(H5Aread) \
    X(H5Awrite) X(H5Aget_type) X(H5Aget_space) X(H5Dopen2) X(H5Dcreate2) X(H5Dread) \
    X(H5Dwrite) X(H5Aexists_by_name) X(H5Pget_nfilters) X(H5Pget_filter2) X(H5Zfilter_avail) \
    X(H5Dget_type) X(H5Dget_space) X(H5Dget_offset) X(H5Dget_storage_size) X(H5Dget_create_plist) \
    X(H5Screate) X(H5Screate_simple) X(H5Sget_simple_extent_ndims) X(H5Sget_simple_extent_dims) \
    X(H5Sget_simple_extent_npoints) X(H5Tcopy) X(H5Tequal) X(H5Tget_class) X(H5Tget_size) \
    X(H5Tget_sign) X(H5Tis_variable_str) X(H5Tset_size) X(H5Tset_strpad) X(H5Tset_fields) \
    X(H5Tset_ebias) X(H5Pcreate) X(H5Pset_file_locking) X(H5Pset_fclose_degree) \
    X(H5Pset_elink_cb) X(H5Pset_create_intermediate_group) X(H5Pset_alloc_time) \
    X(H5Pset_fill_time) X(H5Pset_obj_track_times) X(H5Pget_layout) X(H5Pget_external_count) \
    X(H5free_memory) X(H5P_CLS_FILE_ACCESS_ID_g) X(H5P_CLS_DATASET_CREATE_ID_g) \
    X(H5P_CLS_DATASET_ACCESS_ID_g) X(H5P_CLS_GROUP_ACCESS_ID_g) X(H5P_CLS_LINK_CREATE_ID_g) \
    X(H5T_C_S1_g) X(H5T_IEEE_F32LE_g) X(H5T_IEEE_F64LE_g) X(H5T_STD_I8LE_g) X(H5T_STD_U8LE_g) \
    X(H5T_STD_I16LE_g) X(H5T_STD_U16LE_g) X(H5T_STD_I32LE_g) X(H5T_STD_U32LE_g) \
    X(H5T_STD_I64LE_g) X(H5T_STD_U64LE_g)
/* clang-format on */

#define FX_HDF5_POINTER(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */

typedef struct {
    FX_HDF5_SYMBOLS(FX_HDF5_POINTER)
    hid_t types[FX_DTYPE_COUNT]; /* Little-endian; zero for a dtype that HDF5 lacks. */
    hid_t file_access;
} fx_hdf5;

/* Valid once fx_hdf5_load has succeeded on this thread. */
extern fx_hdf5 fx_h5;

/* Held for every call into HDF5, loading included. Not every build of it is safe for threads. */
void fx_hdf5_lock(void);
void fx_hdf5_unlock(void);

fx_status fx_hdf5_load(fx_error *err);
/* Closes anything but a file. A failed call's negative result is harmless, here or elsewhere. */
void fx_hdf5_close(hid_t id);

#endif
#endif
