/* Reads a legacy .h5: `layer_names` lists groups, and each one's `weight_names` its datasets. */
#include "core/formats/keras/file.h"

#ifdef FX_HDF5_LIBRARY
#include <stdlib.h>

#include "core/model/view.h"

typedef struct {
    fx_model *model;
    const char *root;
    fx_keras_texts listed; /* The paths of the datasets that Keras would load. */
    fx_status status;      /* Of a visit to the links. */
    fx_error *err;
} layout;

static fx_status read_weight(layout *l, const char *folder, fx_keras_entry entry)
{
    fx_model *model = l->model;
    fx_keras_file *keras = model->state;
    const char *name = fx_keras_full_name(&model->arena, entry.layer, entry.weight);
    const char *path = fx_arena_printf(&model->arena, "%s/%s", folder, entry.weight);
    const char **paths =
        fx_arena_grow(&model->arena, l->listed.items, l->listed.count, sizeof *paths);
    fx_keras_entry *entries =
        fx_arena_grow(&model->arena, keras->entries, model->count, sizeof *entries);
    if (!name || !path || !paths || !entries)
        return fx_out_of_memory(l->err);
    keras->entries = entries;
    entries[model->count] = entry;
    l->listed.items = paths;
    paths[l->listed.count++] = path;
    return fx_keras_add_dataset(model, path, name, l->err);
}

static fx_status read_layer(layout *l, const char *layer)
{
    fx_keras_texts weights;
    const char *folder = fx_arena_printf(&l->model->arena, "%s%s", l->root, layer);
    if (!folder)
        return fx_out_of_memory(l->err);
    FX_TRY(fx_keras_read_texts(l->model, folder, "weight_names", &weights, l->err));
    for (size_t i = 0; i < weights.count; i++)
        FX_TRY(read_weight(l, folder, (fx_keras_entry){layer, weights.items[i]}));
    return FX_OK;
}

static fx_status read_layers(layout *l)
{
    const fx_keras_file *keras = l->model->state;
    fx_keras_texts layers;
    FX_TRY(fx_keras_read_texts(l->model, l->root, "layer_names", &layers, l->err));
    for (size_t i = 0; i < layers.count; i++)
        if (!fx_streq(layers.items[i], FX_KERAS_OWN_WEIGHTS))
            FX_TRY(read_layer(l, layers.items[i]));
    fx_label own = fx_label_printf("%s" FX_KERAS_OWN_WEIGHTS, l->root);
    return fx_h5.H5Lexists(keras->file, own.text, keras->group_access) > 0
               ? read_layer(l, FX_KERAS_OWN_WEIGHTS)
               : FX_OK;
}

static int by_text(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static fx_status omit_if_unlisted(const layout *l, const char *link)
{
    fx_arena *arena = &l->model->arena;
    const fx_keras_texts *listed = &l->listed;
    const char *path = fx_arena_printf(arena, "%s%s", l->root, link);
    if (!path)
        return fx_out_of_memory(l->err);
    if (fx_starts_with(path, "/optimizer_weights/") ||
        (listed->count && bsearch(&path, listed->items, listed->count, sizeof path, by_text)) ||
        !fx_keras_is_dataset(l->model, path))
        return FX_OK;

    const char *slash = strchr(link, '/');
    const char *layer = fx_arena_copy(arena, link, strcspn(link, "/"));
    const char *name = layer && slash ? fx_keras_full_name(arena, layer, slash + 1) : layer;
    fx_omission omission = {name, "it is a dataset that no layer lists",
                            "list it in 'layer_names' and 'weight_names'"};
    return name ? fx_model_omit(l->model, omission, l->err) : fx_out_of_memory(l->err);
}

static herr_t visit_link(hid_t group, const char *link, const H5L_info_t *info, void *user)
{
    (void)group, (void)info;
    layout *l = user;
    l->status = omit_if_unlisted(l, link);
    return l->status != FX_OK;
}

static fx_status omit_unlisted(layout *l)
{
    const fx_keras_file *keras = l->model->state;
    if (l->listed.count)
        qsort(l->listed.items, l->listed.count, sizeof *l->listed.items, by_text);
    hid_t group = fx_h5.H5Gopen2(keras->file, l->root, keras->group_access);
    herr_t result = fx_h5.H5Lvisit(group, H5_INDEX_NAME, H5_ITER_NATIVE, visit_link, l);
    fx_hdf5_close(group);
    return result < 0 ? fx_reject(l->err, "HDF5 cannot read its groups") : l->status;
}

static fx_status note_extras(fx_model *model, fx_error *err)
{
    const fx_keras_file *keras = model->state;
    if (fx_h5.H5Aexists(keras->file, "model_config") > 0)
        FX_TRY(fx_model_add_extra(model, (fx_extra){"model_config", "architecture", false}, err));
    if (fx_h5.H5Lexists(keras->file, "optimizer_weights", H5P_DEFAULT) > 0)
        FX_TRY(fx_model_add_extra(model, (fx_extra){"optimizer_weights", "group", false}, err));
    for (size_t i = 0; i < model->count; i++)
        if (!fx_starts_with(model->tensors[i].name, keras->entries[i].layer))
            return fx_model_add_extra(model, (fx_extra){"layer_names", "nesting", false}, err);
    return FX_OK;
}

fx_status fx_keras_read_legacy(fx_model *model, const char *root, fx_error *err)
{
    fx_keras_file *keras = model->state;
    layout l = {.model = model, .root = root, .err = err};
    const char *version;
    FX_TRY(read_layers(&l));
    FX_TRY(fx_keras_find_text(model, root, "keras_version", &version, err));
    FX_TRY(fx_keras_find_text(model, "/", "model_config", &keras->config, err));
    keras->is_keras3 = version && fx_starts_with(version, "3.");
    FX_TRY(fx_keras_use_openfl_names(model, keras->entries, keras->is_keras3, err));
    FX_TRY(note_extras(model, err));
    return omit_unlisted(&l);
}

const char *fx_keras_source_layer(const fx_model *model, const fx_tensor *tensor)
{
    const char *name = tensor->name;
    fx_view_trace(&model, &tensor);
    if (model->class != &fx_keras_model || !fx_streq(name, tensor->name))
        return NULL;
    const fx_keras_file *keras = model->state;
    return keras->entries ? keras->entries[tensor - model->tensors].layer : NULL;
}

#endif
