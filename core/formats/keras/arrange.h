/* Sorts tensors with names like "layer/weight" into the layers of a legacy .h5. */
#ifndef FX_CORE_FORMATS_KERAS_ARRANGE_H
#define FX_CORE_FORMATS_KERAS_ARRANGE_H

#include "core/model/model.h"

typedef struct {
    const fx_tensor *tensor;
    const char *layer, *name_in_layer;
    size_t layer_start; /* The position of the layer's first tensor. */
} fx_keras_weight;

/* Starts as {.model = ...}. Release the arena even after a failure. */
typedef struct {
    const fx_model *model;
    fx_keras_weight *weights; /* One for each tensor, in the order in which Keras loads them. */
    fx_arena arena;
} fx_keras_layers;

fx_status fx_keras_arrange(fx_keras_layers *layers, fx_error *err);
/* How many weights from `first` on are of one layer. */
size_t fx_keras_layer_size(const fx_keras_layers *layers, size_t first);

#endif
