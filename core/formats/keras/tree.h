/* Keras 3 files a weight as layers/CLASS_N/vars/N. This finds the names of such weights, and the
 * order of get_weights(), from the file's links and the model's config.json. */
#ifndef FX_CORE_FORMATS_KERAS_TREE_H
#define FX_CORE_FORMATS_KERAS_TREE_H

#include "core/model/model.h"

typedef struct {
    const char *path;
    const char *name; /* Of a dataset, its tensor's. Of a `vars` group, its layer's or NULL. */
    bool is_dataset;
    bool is_placed; /* The file tells when it was made, among the links of its group. */
} fx_keras_link;

typedef struct {
    fx_keras_link *items;
    size_t count;
} fx_keras_links;

/* `links` come in the order in which they were made, and `config` may be empty. What is no weight
 * is noted in the model, whose arena also holds the result. */
fx_status fx_keras_name_weights(fx_model *model, fx_keras_links links, fx_span config,
                                fx_keras_links *weights, fx_error *err);

#endif
