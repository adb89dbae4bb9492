/* What fx knows of Keras's layers: their config.json, and the weights of the built-in classes. */
#ifndef FX_CORE_FORMATS_KERAS_CONFIG_H
#define FX_CORE_FORMATS_KERAS_CONFIG_H

#include "core/base/json.h"
#include "core/model/model.h"

/* The members of a .keras archive. */
#define FX_KERAS_WEIGHTS "model.weights.h5"
#define FX_KERAS_CONFIG "config.json"

/* Appends nothing if the model came from no archive. */
fx_status fx_keras_load_config(const fx_model *model, fx_buf *config, fx_error *err);
/* Free the result with json_decref. In what follows, a `layer` is an object in it, or NULL. */
fx_status fx_keras_parse_config(json_t **root, fx_span text, fx_error *err);
json_t *fx_keras_setting(const json_t *layer, const char *key);
/* As Keras spells it in a path: "conv2d_transpose". */
fx_label fx_keras_class(const json_t *layer);

/* "dense" for "dense_2". */
fx_label fx_keras_unnumbered(const char *name);
/* The names of the `count` weights of a layer, separated by spaces; or NULL. */
const char *fx_keras_weight_names(const char *class, const json_t *layer, size_t count);
/* The place, from 1, of an attribute in the built-in layer that has it; or 0. */
size_t fx_keras_attribute_rank(const char *attribute);

#endif
