/* OpenFL 1.5 and 1.6 use Keras 2's own name for a weight. OpenFL 1.7, with Keras 3, joins the name
 * of the outermost layer to the last part of the weight's. */
#include "core/formats/keras/names.h"

#include <stdlib.h>

typedef struct {
    const char *name;
    size_t layer_start; /* The position of the layer's first tensor. */
    size_t position;
} candidate;

const char *fx_keras_find_folder(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    for (const char *at = path; at; at = strchr(at, '/') ? strchr(at, '/') + 1 : NULL)
        if (strncmp(at, folder, length) == 0 && at[length] == '/')
            return at;
    return NULL;
}

/* Keras 3 may store less than the layer's name, or the model's too. */
const char *fx_keras_full_name(fx_arena *arena, const char *layer, const char *weight)
{
    const char *from_layer = fx_keras_find_folder(weight, layer);
    return from_layer ? from_layer : fx_arena_printf(arena, "%s/%s", layer, weight);
}

static const char *openfl_name(fx_arena *arena, fx_keras_entry entry, bool is_keras3)
{
    const char *slash = strrchr(entry.weight, '/');
    if (fx_is_keras2_name(entry.weight))
        return entry.weight;
    if (is_keras3)
        return fx_arena_printf(arena, "%s/%s", entry.layer, slash ? slash + 1 : entry.weight);
    return fx_keras_full_name(arena, entry.layer, entry.weight);
}

static int by_name(const void *left, const void *right)
{
    return strcmp(((const candidate *)left)->name, ((const candidate *)right)->name);
}

fx_status fx_keras_use_openfl_names(fx_model *model, const fx_keras_entry *entries, bool is_keras3,
                                    fx_error *err)
{
    candidate *all = FX_NEW(&model->arena, candidate, model->count);
    bool *clashes = FX_NEW(&model->arena, bool, model->count); /* By `layer_start`. */
    if (!all || !clashes)
        return fx_out_of_memory(err);
    for (size_t i = 0, start = 0; i < model->count; i++) {
        start = entries[i].layer == entries[start].layer ? start : i;
        all[i] = (candidate){openfl_name(&model->arena, entries[i], is_keras3), start, i};
        FX_TRY(all[i].name ? fx_tensor_check_name(all[i].name, err) : fx_out_of_memory(err));
    }
    qsort(all, model->count, sizeof *all, by_name);
    for (size_t i = 1; i < model->count; i++)
        if (by_name(&all[i - 1], &all[i]) == 0)
            clashes[all[i - 1].layer_start] = clashes[all[i].layer_start] = true;
    for (size_t i = 0; i < model->count; i++)
        if (!clashes[all[i].layer_start])
            model->tensors[all[i].position].name = all[i].name;
    return FX_OK;
}
