/* What the parts of the reader of Keras's HDF5 files share. All are called with the library locked
 * and the model's `state` an open fx_keras_file. */
#ifndef FX_CORE_FORMATS_KERAS_FILE_H
#define FX_CORE_FORMATS_KERAS_FILE_H

#include "core/formats/keras/hdf5.h"
#include "core/formats/keras/names.h"

#ifdef FX_HDF5_LIBRARY

typedef struct {
    hid_t file, group_access, dataset_access;
    /* The rest is of a legacy .h5. */
    fx_keras_entry *entries; /* One for each tensor. */
    const char *config;      /* Only the file of a whole model has one. */
    bool is_keras3;
} fx_keras_file;

typedef struct {
    const char **items;
    size_t count;
} fx_keras_texts;

/* read.c. Only the system calls it. */
void fx_keras_child(void);

/* dataset.c */
extern const fx_model_class fx_keras_model;
bool fx_keras_is_dataset(const fx_model *model, const char *path);
/* `path` must last as long as the model. */
fx_status fx_keras_add_dataset(fx_model *model, const char *path, const char *name, fx_error *err);

/* attribute.c. Reads a text, or a list of them, into the model's arena. */
fx_status fx_keras_read_texts(fx_model *model, const char *group, const char *attribute,
                              fx_keras_texts *texts, fx_error *err);
/* The same for one text that a file can do without: it is NULL if it cannot be read. */
fx_status fx_keras_find_text(fx_model *model, const char *group, const char *attribute,
                             const char **text, fx_error *err);

/* legacy.c. `root` is the group that lists the layers, with its last slash. */
fx_status fx_keras_read_legacy(fx_model *model, const char *root, fx_error *err);

/* order.c. The class's `order_arrays`. It does not call the library, and needs no lock. */
fx_status fx_keras_order_arrays(const fx_model *model, const fx_tensor *const *arrays,
                                size_t *order, fx_error *err);

/* moments.c */
fx_status fx_keras_find_moments(fx_model *model, fx_error *err);

/* links.c. Adds the weights of a .weights.h5, in the order of get_weights(). */
fx_status fx_keras_read_links(fx_model *model, fx_error *err);

#endif
#endif
