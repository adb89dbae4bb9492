/* Finds the order in which a framework lists a file's tensors, or refuses to guess it. */
#include "core/model/rearrange.h"

/* No framework lists a layer's bias before its weight, or layer 10 before layer 2. */
static bool betrays_sorting(const char *a, const char *b)
{
    size_t stem = fx_ends_with(a, "bias") ? strlen(a) - strlen("bias") : 0;
    bool bias_is_first = stem && strncmp(a, b, stem) == 0 &&
                         (fx_streq(b + stem, "weight") || fx_streq(b + stem, "kernel"));
    return bias_is_first || (strcmp(a, b) < 0 && strverscmp(a, b) > 0);
}

/* The safetensors library sorts by dtype, widest first, and then by name; an index of shards by
 * name alone. A proto or an average often comes from those. The order survives any conversion, so
 * other formats count too if it is plain to see. */
static bool is_sorted_by_name(const fx_model *file)
{
    enum { MOST_DTYPES = 3 }; /* They may all have become float32 since. */
    size_t runs = 1;
    bool is_sorted = true, is_betrayed = false;
    for (size_t i = 1; i < file->count; i++) {
        const fx_tensor *a = &file->tensors[i - 1], *b = a + 1;
        is_betrayed |= betrays_sorting(a->name, b->name);
        if (strcmp(a->name, b->name) < 0)
            continue;
        runs++;
        is_sorted &= a->dtype != b->dtype && fx_dtype_size(a->dtype) >= fx_dtype_size(b->dtype);
    }
    bool may_sort =
        !file->format || fx_streq(file->format, "safetensors") || fx_streq(file->format, "pbuf");
    return (is_sorted && may_sort && file->count > 1) || (is_betrayed && runs <= MOST_DTYPES);
}

/* True if each array has the shape of just one tensor, and no two have the same. */
static bool order_by_shape(const fx_model *file, const fx_tensor *const *arrays, size_t *order)
{
    for (size_t i = 0; i < file->count; i++) {
        size_t matches = 0;
        for (size_t j = 0; j < file->count; j++) {
            if (j != i && fx_tensor_same_shape(arrays[i], arrays[j]))
                return false;
            if (fx_tensor_same_shape(arrays[i], &file->tensors[j])) {
                order[i] = j;
                matches++;
            }
        }
        if (matches != 1)
            return false;
    }
    return true;
}

/* The tensors of a positional model, by their numbers. */
static const fx_tensor **list_arrays(const fx_model *model, fx_arena *arena)
{
    const fx_tensor **arrays = FX_NEW(arena, const fx_tensor *, model->count);
    for (size_t i = 0; arrays && i < model->count; i++)
        arrays[i] = fx_model_find(model, fx_positional_name(i).text);
    return arrays;
}

static fx_status find_order(const fx_model *file, const fx_tensor *const *arrays, size_t *order,
                            fx_error *err)
{
    bool is_numbered = fx_model_is_positional(file);
    for (size_t i = 0; i < file->count; i++)
        order[i] = is_numbered
                       ? (size_t)(fx_model_find(file, fx_positional_name(i).text) - file->tensors)
                       : i;
    if (is_numbered)
        return FX_OK;
    if (file->unordered)
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            FX_HINT("give %s an .h5 of the same model; or in Python, use model.get_weights() and "
                    "model.set_weights(arrays)",
                    fx_option("like")),
            "'%s' does not record the order of the layers in '%s'", file->path, file->unordered);
    if (file->class->order_arrays)
        return file->class->order_arrays(file, arrays, order, err);
    if (!is_sorted_by_name(file) || (arrays && order_by_shape(file, arrays, order)))
        return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        FX_HINT("first convert with %s FILE, where FILE is from torch.save(model.state_dict()) or "
                "is an .h5 from Keras",
                fx_option("like")),
        "'%s' is sorted by name, so it does not show the order of the model's arrays", file->path);
}

fx_status fx_view_name_arrays(fx_model *view, const fx_model *file, fx_error *err)
{
    const fx_tensor **arrays = list_arrays(view, &view->arena);
    size_t *order = FX_NEW(&view->arena, size_t, file->count);
    if (!arrays || !order)
        return fx_out_of_memory(err);
    fx_status st = find_order(file, arrays, order, err);
    if (st == FX_ERR_DATA)
        fx_error_prefix(err, "'%s' has arrays without names", view->path);
    FX_TRY(st);
    for (size_t i = 0; i < view->count; i++)
        view->tensors[arrays[i] - view->tensors].name = file->tensors[order[i]].name;
    return fx_model_index_names(view, err);
}

fx_status fx_view_order_as_arrays(fx_model *view, const fx_model *file, const fx_model *arrays,
                                  fx_error *err)
{
    bool has_shapes = arrays && arrays->count == file->count;
    const fx_tensor **shapes = has_shapes ? list_arrays(arrays, &view->arena) : NULL;
    size_t *order = FX_NEW(&view->arena, size_t, file->count), count = 0;
    fx_tensor *ordered = FX_NEW(&view->arena, fx_tensor, view->count);
    if (!order || !ordered || (has_shapes && !shapes))
        return fx_out_of_memory(err);
    FX_TRY(find_order(file, shapes, order, err));
    FX_TRY(fx_model_index_names(view, err));
    for (size_t i = 0; i < file->count; i++) {
        const fx_tensor *found = fx_model_find(view, file->tensors[order[i]].name);
        if (found)
            ordered[count++] = *found;
    }
    if (count == view->count)
        view->tensors = ordered;
    return fx_model_index_names(view, err);
}
