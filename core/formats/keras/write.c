/* Writes Keras's legacy .h5 from names like "layer/weight". HDF5 lays out the file and reserves the
 * datasets; the values are then streamed into place. */
#include "core/formats/keras/hdf5.h"

#ifdef FX_HDF5_LIBRARY
#include <stdlib.h>

#include "core/formats/keras/fill.h"
#include "core/formats/keras/names.h"

enum { ATTRIBUTE_LIMIT = 64000 };

typedef struct {
    const fx_tensor *tensor;
    const char *layer, *name_in_layer;
    size_t layer_start; /* The position of the layer's first tensor. */
    size_t rank;        /* Its place in the layer. */
} weight;

typedef struct {
    const fx_model *model;
    fx_outfile *out;
    fx_arena arena;
    weight *weights;
    uint64_t *offsets; /* By position in the model. */
    hid_t file, links, creation;
} writer;

/* Keras loads a layer's weights by position, and a safetensors file may have sorted them by name.
 * Returns zero for a weight that is not one of the usual ones, directly in its layer. */
static size_t usual_rank(const weight *w)
{
    static const char *const order[] = {
        "embeddings", "kernel", "depthwise_kernel", "pointwise_kernel", "recurrent_kernel", "bias",
        "gamma",      "beta",   "moving_mean",      "moving_variance"};
    const char *name = w->name_in_layer;
    for (size_t i = 0; i < FX_COUNT(order); i++)
        if (fx_starts_with(name, order[i]) && strchr(":", name[strlen(order[i])]))
            return i + 1;
    return 0;
}

static int by_layer_name(const void *left, const void *right)
{
    const weight *a = left, *b = right;
    int order = strcmp(a->layer, b->layer);
    return order ? order : (a->tensor > b->tensor) - (a->tensor < b->tensor);
}

static int by_place(const void *left, const void *right)
{
    const weight *a = left, *b = right;
    if (a->layer_start != b->layer_start)
        return a->layer_start < b->layer_start ? -1 : 1;
    return a->rank != b->rank ? (a->rank < b->rank ? -1 : 1) : by_layer_name(a, b);
}

static size_t layer_size(const writer *w, size_t first)
{
    size_t end = first + 1;
    while (end < w->model->count && fx_streq(w->weights[end].layer, w->weights[first].layer))
        end++;
    return end - first;
}

/* Keras's own order never is: a kernel comes before its bias. */
static bool layers_are_alphabetical(const writer *w)
{
    const fx_model *model = w->model;
    for (size_t i = 1; i < model->count; i++)
        if (strcmp(model->tensors[i - 1].name, model->tensors[i].name) > 0)
            return false;
    return model->count && layer_size(w, 0) < model->count;
}

/* True if the layer has only the usual weights, in another order than Keras's own layers. */
static bool is_unusual(const weight *layer, size_t count)
{
    bool out_of_order = false;
    for (size_t i = 0; i < count; i++) {
        if (!usual_rank(&layer[i]))
            return false;
        out_of_order |= i > 0 && usual_rank(&layer[i - 1]) > usual_rank(&layer[i]);
    }
    return out_of_order;
}

static bool each_layer_is_alphabetical(const writer *w)
{
    for (const weight *at = w->weights + 1; at < w->weights + w->model->count; at++)
        if (fx_streq(at[-1].layer, at->layer) && strcmp(at[-1].tensor->name, at->tensor->name) > 0)
            return false;
    return true;
}

/* Restores Keras's order within layers, if the model was plainly sorted. Beta before gamma alone
 * does not show that: many a custom layer makes them so. */
static void undo_sorting(writer *w, const fx_context *ctx)
{
    const char *example = NULL;
    bool plainly_sorted = layers_are_alphabetical(w);
    if (!w->model->count || !each_layer_is_alphabetical(w))
        return;
    for (size_t first = 0, count; first < w->model->count; first += count) {
        const weight *layer = w->weights + first;
        count = layer_size(w, first);
        if (!is_unusual(layer, count))
            continue;
        example = example ? example : layer->layer;
        plainly_sorted |= count > 2 || !strstr(layer->tensor->name, "/beta");
    }
    if (!example)
        return;
    if (!plainly_sorted) {
        fx_warn(ctx,
                "layer '%s' has beta before gamma, and that order is kept; if '%s' was sorted by "
                "name, restore its order with " FX_OPTION("like") " MODEL.h5",
                example, w->model->path);
        return;
    }
    fx_warn(ctx,
            "the weights of '%s' were sorted by name, so layers such as '%s' are reordered as "
            "Keras's own layers have them",
            w->model->path, example);
    for (size_t first = 0, count; first < w->model->count; first += count) {
        weight *layer = w->weights + first;
        count = layer_size(w, first);
        bool reorder = is_unusual(layer, count);
        for (size_t i = 0; reorder && i < count; i++)
            layer[i].rank = usual_rank(&layer[i]);
    }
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
static const char *layer_of_bare_name(writer *w, size_t position, size_t prefix)
{
    const fx_model *model = w->model;
    if (position && !strchr(model->tensors[position - 1].name, '/'))
        return w->weights[position - 1].layer;
    for (size_t i = position; i < model->count; i++) {
        const char *name = model->tensors[i].name;
        if (strchr(name, '/') && strchr(name + prefix, '/'))
            return fx_arena_printf(&w->arena, "unnamed_layer_%zu", position);
    }
    return FX_KERAS_OWN_WEIGHTS;
}

static fx_status find_layer(writer *w, size_t position, size_t prefix, fx_error *err)
{
    const fx_tensor *tensor = &w->model->tensors[position];
    const char *name = tensor->name + (strchr(tensor->name, '/') ? prefix : 0);
    const char *slash = strchr(name, '/'), *layer = fx_keras_source_layer(w->model, tensor);
    if (layer) {
        w->weights[position] = (weight){.tensor = tensor, .layer = layer, .name_in_layer = name};
        return FX_OK;
    }
    if (slash == name || (!slash && !fx_is_keras2_name(name)))
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "for a model that is not from Keras, write .pt, .safetensors or .npz",
            "tensor '%s' is not named 'layer/weight', as Keras's are", tensor->name);
    layer = slash ? fx_arena_copy(&w->arena, name, (size_t)(slash - name))
                  : layer_of_bare_name(w, position, prefix);
    w->weights[position] =
        (weight){.tensor = tensor, .layer = layer, .name_in_layer = slash ? slash + 1 : name};
    if (!layer)
        return fx_out_of_memory(err);

    /* A file has a layer's trainable weights first, and names do not say which are frozen. */
    if (prefix && position && fx_streq(w->weights[position - 1].layer, layer) &&
        fx_tensor_is_statistic(tensor - 1) && !fx_tensor_is_statistic(tensor) &&
        strchr(w->weights[position].name_in_layer, '/'))
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 "save the model's weights once from Keras, and give that file "
                                 "to " FX_OPTION("into"),
                                 "'%s' is a nested model, and names do not show in which order "
                                 "Keras loads its weights",
                                 layer);
    return FX_OK;
}

static fx_status arrange(writer *w, const fx_context *ctx, fx_error *err)
{
    const fx_model *model = w->model;
    size_t prefix = model_prefix_length(model);
    for (size_t i = 0; i < model->count; i++) {
        FX_TRY(find_layer(w, i, prefix, err));
        if (!fx_h5.types[model->tensors[i].dtype])
            return fx_lacks_dtype(&model->tensors[i], "Keras's .h5", err);
    }
    qsort(w->weights, model->count, sizeof *w->weights, by_layer_name);
    for (size_t first = 0, count; first < model->count; first += count) {
        weight *layer = w->weights + first;
        count = layer_size(w, first);
        for (size_t i = 0; i < count; i++)
            layer[i].layer_start = (size_t)(layer->tensor - model->tensors);
    }
    undo_sorting(w, ctx);
    qsort(w->weights, model->count, sizeof *w->weights, by_place);
    return FX_OK;
}

/* `count` strings of `width` bytes; with a NULL count, one scalar string. */
static bool put_strings(hid_t group, const char *name, const char *strings, size_t width,
                        const hsize_t *count)
{
    hid_t type = fx_h5.H5Tcopy(*fx_h5.H5T_C_S1_g);
    hid_t space = count ? fx_h5.H5Screate_simple(1, count, NULL) : fx_h5.H5Screate(H5S_SCALAR);
    fx_h5.H5Tset_size(type, width);
    fx_h5.H5Tset_strpad(type, H5T_STR_NULLPAD);
    hid_t attribute = fx_h5.H5Acreate2(group, name, type, space, H5P_DEFAULT, H5P_DEFAULT);
    bool written = fx_h5.H5Awrite(attribute, type, strings) >= 0;
    fx_hdf5_close(attribute);
    fx_hdf5_close(space);
    fx_hdf5_close(type);
    return written;
}

/* A list too long for one attribute is split into name0, name1 and so on, as Keras does. */
static bool put_names(writer *w, hid_t group, const char *name, const char *const *items,
                      size_t count)
{
    size_t width = 1;
    for (size_t i = 0; i < count; i++)
        width = FX_MAX(width, strlen(items[i]));
    char *packed = fx_arena_alloc(&w->arena, count, width);
    for (size_t i = 0; packed && i < count; i++)
        memcpy(packed + i * width, items[i], strlen(items[i]));

    size_t most = FX_MAX(ATTRIBUTE_LIMIT / width, (size_t)1);
    if (!packed || count <= most)
        return packed && put_strings(group, name, packed, width, &(hsize_t){count});
    for (size_t first = 0; first < count; first += most)
        if (!put_strings(group, fx_label_printf("%s%zu", name, first / most).text,
                         packed + first * width, width, &(hsize_t){FX_MIN(count - first, most)}))
            return false;
    return true;
}

static bool reserve_dataset(writer *w, hid_t group, const fx_tensor *tensor)
{
    hsize_t sizes[FX_MAX_RANK];
    for (size_t i = 0; i < tensor->rank; i++)
        sizes[i] = tensor->shape[i];
    hid_t space = fx_h5.H5Screate_simple((int)tensor->rank, sizes, NULL);
    hid_t id = fx_h5.H5Dcreate2(group, tensor->name, fx_h5.types[tensor->dtype], space, w->links,
                                w->creation, H5P_DEFAULT);
    haddr_t offset = fx_h5.H5Dget_offset(id);
    w->offsets[tensor - w->model->tensors] = offset;
    fx_hdf5_close(id);
    fx_hdf5_close(space);
    return id >= 0 && (offset != HADDR_UNDEF || tensor->count == 0);
}

static bool put_layer(writer *w, const weight *weights, size_t count)
{
    const char **names = FX_NEW(&w->arena, const char *, count);
    hid_t group = fx_h5.H5Gcreate2(w->file, weights->layer, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    bool written = names;
    for (size_t i = 0; written && i < count; i++) {
        names[i] = weights[i].tensor->name;
        written = reserve_dataset(w, group, weights[i].tensor);
    }
    written = written && put_names(w, group, "weight_names", names, count);
    fx_hdf5_close(group);
    return written;
}

static fx_status put_layers(writer *w, fx_error *err)
{
    const char **layers = FX_NEW(&w->arena, const char *, w->model->count);
    size_t layer_count = 0;
    if (!layers)
        return fx_out_of_memory(err);
    for (size_t first = 0, count; first < w->model->count; first += count) {
        count = layer_size(w, first);
        if (!fx_streq(w->weights[first].layer, FX_KERAS_OWN_WEIGHTS))
            layers[layer_count++] = w->weights[first].layer;
        if (!put_layer(w, w->weights + first, count))
            return fx_fail_with_hint(err, FX_ERR_IO,
                                     "check that no tensor's name is a folder of another's",
                                     "HDF5 cannot store the layer '%s'", w->weights[first].layer);
    }
    /* Without a version, Keras 2 takes the weights for Keras 1's and transposes some. */
    if (!put_names(w, w->file, "layer_names", layers, layer_count) ||
        !put_strings(w->file, "backend", "tensorflow", 10, NULL) ||
        !put_strings(w->file, "keras_version", "2.13.1", 6, NULL))
        return fx_fail(err, FX_ERR_IO, "HDF5 cannot store the list of layers");
    return FX_OK;
}

static fx_status lay_out(const char *path, void *user, fx_error *err)
{
    writer *w = user;
    fx_hdf5_lock();
    w->links = fx_h5.H5Pcreate(*fx_h5.H5P_CLS_LINK_CREATE_ID_g);
    w->creation = fx_h5.H5Pcreate(*fx_h5.H5P_CLS_DATASET_CREATE_ID_g);
    fx_h5.H5Pset_create_intermediate_group(w->links, true);
    fx_h5.H5Pset_alloc_time(w->creation, H5D_ALLOC_TIME_EARLY);
    fx_h5.H5Pset_fill_time(w->creation, H5D_FILL_TIME_NEVER);
    fx_h5.H5Pset_obj_track_times(w->creation, false); /* For repeatable output. */
    w->file = fx_h5.H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, fx_h5.file_access);

    fx_status st = w->file < 0 ? FX_OK : put_layers(w, err);
    fx_hdf5_close(w->creation);
    fx_hdf5_close(w->links);
    if ((w->file < 0 || fx_h5.H5Fclose(w->file) < 0) && st == FX_OK)
        st = fx_fail_errno(err, FX_ERR_IO, "HDF5 cannot write the file");
    fx_hdf5_unlock();
    return st;
}

static fx_status write_chunk(void *user, const fx_chunk *chunk, fx_error *err)
{
    const writer *w = user;
    return fx_hdf5_patch(w->out, w->offsets[chunk->position], chunk, err);
}

fx_status fx_keras_write(const fx_model *model, fx_outfile *out, const fx_write_options *options,
                         fx_error *err)
{
    fx_hdf5_lock();
    fx_status st = fx_hdf5_load(err);
    fx_hdf5_unlock();
    if (st != FX_OK)
        return st;

    writer w = {.model = model, .out = out};
    w.weights = FX_NEW(&w.arena, weight, model->count);
    w.offsets = FX_NEW(&w.arena, uint64_t, model->count);
    st = w.weights && w.offsets ? arrange(&w, options->ctx, err) : fx_out_of_memory(err);
    if (st == FX_OK && layers_are_alphabetical(&w))
        fx_warn(
            options->ctx,
            "the tensors of '%s' are in alphabetical order, and Keras loads layers by position; "
            "restore their order with " FX_OPTION("like") " MODEL.h5, or load with by_name=True",
            model->path);
    if (st == FX_OK)
        st = fx_outfile_lend(out, lay_out, &w, err);
    if (st == FX_OK)
        st = fx_walk(model, &(fx_visitor){.finish = write_chunk, .user = &w}, options->ctx, err);
    fx_arena_release(&w.arena);
    return st;
}

#endif
