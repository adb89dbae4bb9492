/* The names of the weights in a legacy .h5, as OpenFL's Keras runners have them. */
#ifndef FX_CORE_FORMATS_KERAS_NAMES_H
#define FX_CORE_FORMATS_KERAS_NAMES_H

#include "core/model/keras_names.h"

/* An entry of a layer's `weight_names`. */
typedef struct {
    const char *layer, *weight;
} fx_keras_entry;

/* The rest of `path` from its first folder of that name, or NULL. */
const char *fx_keras_find_folder(const char *path, const char *folder);

/* A name that starts with the layer, and so is unique in the file. NULL if memory ran out. */
const char *fx_keras_full_name(fx_arena *arena, const char *layer, const char *weight);

/* Changes full names to OpenFL's, in each layer where that keeps them unique. There is an entry
 * for each tensor. */
fx_status fx_keras_use_openfl_names(fx_model *model, const fx_keras_entry *entries, bool is_keras3,
                                    fx_error *err);

/* The layer in which a legacy .h5 had this tensor, if it is from one and not renamed; else NULL. */
const char *fx_keras_source_layer(const fx_model *model, const fx_tensor *tensor);

#endif
