/* Applies the order that a file's class gives. */
#include "core/model/rearrange.h"

static fx_status find_order(const fx_model *file, const fx_tensor *const *arrays, fx_arena *arena,
                            size_t **order, fx_error *err)
{
    *order = FX_NEW(arena, size_t, file->count);
    if (!*order)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < file->count; i++)
        (*order)[i] = i;
    return file->class->order_arrays ? file->class->order_arrays(file, arrays, *order, err) : FX_OK;
}

fx_status fx_view_name_arrays(fx_model *view, const fx_model *file, fx_error *err)
{
    const fx_tensor **arrays = FX_NEW(&view->arena, const fx_tensor *, view->count);
    size_t *order;
    if (!arrays)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < view->count; i++)
        arrays[i] = fx_model_find(view, fx_positional_name(i).text);
    fx_status st = find_order(file, arrays, &view->arena, &order, err);
    if (st == FX_ERR_DATA)
        fx_error_prefix(err, "'%s' has arrays without names", view->path);
    FX_TRY(st);
    for (size_t i = 0; i < view->count; i++)
        view->tensors[arrays[i] - view->tensors].name = file->tensors[order[i]].name;
    return fx_model_index_names(view, err);
}

fx_status fx_view_order_as_arrays(fx_model *view, const fx_model *file, const fx_context *ctx,
                                  fx_error *err)
{
    if (!file->class->order_arrays)
        return FX_OK;
    size_t *order, count = 0;
    fx_error doubt = {0};
    fx_status st = find_order(file, NULL, &view->arena, &order, &doubt);
    if (st == FX_ERR_DATA) {
        fx_warn(ctx, "%s; the arrays may not be in the order of get_weights()", doubt.message);
        return FX_OK;
    }
    fx_tensor *ordered = FX_NEW(&view->arena, fx_tensor, view->count);
    if (st != FX_OK || !ordered)
        return fx_out_of_memory(err);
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
