/* Finds each tensor's layer from its name, and the order of the weights within the layers. */
#include "core/formats/keras/arrange.h"

#ifdef FX_HDF5_LIBRARY
#include <stdlib.h>

#include "core/formats/keras/names.h"
#include "core/model/view.h"

/* Keras loads a layer's weights by position, and a safetensors file may have sorted them by name.
 * Returns zero for a weight that is not one of the usual ones, directly in its layer. */
static size_t usual_rank(const fx_keras_weight *weight)
{
    static const char *const order[] = {
        "embeddings", "kernel", "depthwise_kernel", "pointwise_kernel", "recurrent_kernel", "bias",
        "gamma",      "beta",   "moving_mean",      "moving_variance"};
    const char *name = weight->name_in_layer;
    for (size_t i = 0; i < FX_COUNT(order); i++)
        if (fx_starts_with(name, order[i]) && strchr(":", name[strlen(order[i])]))
            return i + 1;
    return 0;
}

static int by_layer_name(const void *left, const void *right)
{
    const fx_keras_weight *a = left, *b = right;
    int order = strcmp(a->layer, b->layer);
    return order ? order : (a->tensor > b->tensor) - (a->tensor < b->tensor);
}

static int by_place(const void *left, const void *right)
{
    const fx_keras_weight *a = left, *b = right;
    if (a->layer_start != b->layer_start)
        return a->layer_start < b->layer_start ? -1 : 1;
    return by_layer_name(a, b);
}

size_t fx_keras_layer_size(const fx_keras_layers *layers, size_t first)
{
    size_t end = first + 1;
    while (end < layers->model->count &&
           fx_streq(layers->weights[end].layer, layers->weights[first].layer))
        end++;
    return end - first;
}

/* Keras's own order never is: a kernel comes before its bias. */
static bool layers_are_alphabetical(const fx_keras_layers *layers)
{
    const fx_model *model = layers->model;
    for (size_t i = 1; i < model->count; i++)
        if (strcmp(model->tensors[i - 1].name, model->tensors[i].name) > 0)
            return false;
    return model->count && fx_keras_layer_size(layers, 0) < model->count;
}

/* True if the layer has only the usual weights, in another order than Keras's own layers. */
static bool is_unusual(const fx_keras_weight *layer, size_t count)
{
    bool out_of_order = false;
    for (size_t i = 0; i < count; i++) {
        if (!usual_rank(&layer[i]))
            return false;
        out_of_order |= i > 0 && usual_rank(&layer[i - 1]) > usual_rank(&layer[i]);
    }
    return out_of_order;
}

static bool each_layer_is_alphabetical(const fx_keras_layers *layers)
{
    for (const fx_keras_weight *at = layers->weights + 1;
         at < layers->weights + layers->model->count; at++)
        if (fx_streq(at[-1].layer, at->layer) && strcmp(at[-1].tensor->name, at->tensor->name) > 0)
            return false;
    return true;
}

/* Keras loads by position, so a wrong order would go unnoticed. A Keras file's own is right. */
static fx_status check_order(const fx_keras_layers *layers, fx_error *err)
{
    const fx_model *model = layers->model, *file = model;
    if (model->count)
        fx_view_trace(&file, &(const fx_tensor *){model->tensors});
    bool is_doubtful = layers_are_alphabetical(layers);
    bool may_be_sorted = model->count && each_layer_is_alphabetical(layers);
    for (size_t first = 0, count; may_be_sorted && first < model->count; first += count) {
        count = fx_keras_layer_size(layers, first);
        is_doubtful |= is_unusual(layers->weights + first, count);
    }
    bool is_from_keras = file->format && fx_starts_with(file->format, "keras");
    if (is_from_keras ? !file->unordered : !is_doubtful)
        return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        FX_HINT("save the model once from Keras, and give that file to %s%s%s", fx_option("into"),
                file->unordered ? "" : " or ", file->unordered ? "" : fx_option("like")),
        "Keras loads weights by position, and '%s' %s", model->path,
        file->unordered ? "does not record their order" : "has them in alphabetical order");
}

/* Keras 2 starts the names in a subclassed model with the model's own: "net/dense/kernel:0".
 * Returns the length of "net/", or zero. */
static size_t model_prefix_length(const fx_model *model)
{
    /* These show that the first part names the model's only layer. */
    static const char *const parts_of_layers[] = {"forward_", "query/"};
    const char *first = NULL;
    size_t length = 0;
    bool has_several_layers = false;
    for (size_t i = 0; i < model->count; i++) {
        const char *name = model->tensors[i].name, *slash = strchr(name, '/');
        if (!fx_is_keras2_name(name))
            return 0;
        if (!slash)
            continue;
        if (!first) {
            first = name;
            length = (size_t)(slash + 1 - name);
        }
        if (strncmp(name, first, length) != 0)
            return 0;
        has_several_layers |= strchr(slash + 1, '/') &&
                              strncmp(name, first, length + strcspn(first + length, "/") + 1) != 0;
    }
    for (size_t i = 0; first && i < FX_COUNT(parts_of_layers); i++)
        if (fx_starts_with(first + length, parts_of_layers[i]))
            return 0;
    return has_several_layers && strchr(first + length, '/') ? length : 0;
}

/* Keras 2 leaves the layer out of some names, as in "mean:0". At the end of the model such weights
 * are its own; elsewhere each run of them is a layer. */
static const char *layer_of_bare_name(fx_keras_layers *layers, size_t position, size_t prefix)
{
    const fx_model *model = layers->model;
    if (position && !strchr(model->tensors[position - 1].name, '/'))
        return layers->weights[position - 1].layer;
    for (size_t i = position; i < model->count; i++) {
        const char *name = model->tensors[i].name;
        if (strchr(name, '/') && strchr(name + prefix, '/'))
            return fx_arena_printf(&layers->arena, "unnamed_layer_%zu", position);
    }
    return FX_KERAS_OWN_WEIGHTS;
}

static fx_status find_layer(fx_keras_layers *layers, size_t position, size_t prefix, fx_error *err)
{
    const fx_tensor *tensor = &layers->model->tensors[position];
    const char *name = tensor->name + (strchr(tensor->name, '/') ? prefix : 0);
    const char *slash = strchr(name, '/'), *layer = fx_keras_source_layer(layers->model, tensor);
    if (layer) {
        layers->weights[position] =
            (fx_keras_weight){.tensor = tensor, .layer = layer, .name_in_layer = name};
        return FX_OK;
    }
    if (slash == name || (!slash && !fx_is_keras2_name(name)))
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "for a model that is not from Keras, write .pt, .safetensors or .npz",
            "tensor '%s' is not named 'layer/weight', as Keras's are", tensor->name);
    layer = slash ? fx_arena_copy(&layers->arena, name, (size_t)(slash - name))
                  : layer_of_bare_name(layers, position, prefix);
    layers->weights[position] = (fx_keras_weight){
        .tensor = tensor, .layer = layer, .name_in_layer = slash ? slash + 1 : name};
    if (!layer)
        return fx_out_of_memory(err);

    /* A file has a layer's trainable weights first, and names do not say which are frozen. */
    if (prefix && position && fx_streq(layers->weights[position - 1].layer, layer) &&
        tensor[-1].role == FX_ROLE_STATISTIC && tensor->role != FX_ROLE_STATISTIC &&
        strchr(layers->weights[position].name_in_layer, '/'))
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            FX_HINT("save the model's weights once from Keras, and give that file to %s",
                    fx_option("into")),
            "'%s' is a nested model, and names do not show in which order "
            "Keras loads its weights",
            layer);
    return FX_OK;
}

fx_status fx_keras_arrange(fx_keras_layers *layers, fx_error *err)
{
    const fx_model *model = layers->model;
    size_t prefix = model_prefix_length(model);
    layers->weights = FX_NEW(&layers->arena, fx_keras_weight, model->count);
    if (!layers->weights)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < model->count; i++)
        FX_TRY(find_layer(layers, i, prefix, err));
    qsort(layers->weights, model->count, sizeof *layers->weights, by_layer_name);
    for (size_t first = 0, count; first < model->count; first += count) {
        fx_keras_weight *layer = layers->weights + first;
        count = fx_keras_layer_size(layers, first);
        for (size_t i = 0; i < count; i++)
            layer[i].layer_start = (size_t)(layer->tensor - model->tensors);
    }
    qsort(layers->weights, model->count, sizeof *layers->weights, by_place);
    return check_order(layers, err);
}

#endif
