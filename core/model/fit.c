/* PyTorch stores tied weights under each of their names, and safetensors under only one. */

#include "core/model/rearrange.h"
#include "core/model/ties.h"
#include "core/model/view.h"

/* Finds a tensor that the template has, and that equals `extra`; or NULL. */
static fx_status find_original(const fx_model *view, const fx_tensor *extra,
                               const fx_model *template, const fx_tensor **original,
                               const fx_context *ctx, fx_error *err)
{
    bool same = false;
    for (size_t i = 0; !same && i < template->count; i++) {
        *original = fx_model_find(view, template->tensors[i].name);
        if (*original)
            FX_TRY(fx_tensors_equal(view, extra, *original, &same, ctx, err));
    }
    *original = same ? *original : NULL;
    return FX_OK;
}

static fx_status drop_second_names(fx_model *view, const fx_model *template, const fx_context *ctx,
                                   fx_error *err)
{
    fx_tensor *kept = FX_NEW(&view->arena, fx_tensor, view->count);
    size_t count = 0;
    if (!kept)
        return fx_out_of_memory(err);
    for (const fx_tensor *tensor = view->tensors; tensor < view->tensors + view->count; tensor++) {
        const fx_tensor *original;
        if (fx_model_find(template, tensor->name)) {
            kept[count++] = *tensor;
            continue;
        }
        FX_TRY(find_original(view, tensor, template, &original, ctx, err));
        if (!original)
            return FX_OK; /* It is truly extra, which the caller reports. */
        fx_warn(ctx,
                "'%s' lacks '%s', which equals '%s'; they are taken to be tied, and stored once",
                template->path, tensor->name, original->name);
    }
    view->tensors = kept;
    view->count = count;
    return fx_model_index_names(view, err);
}

/* The order is that of the model beneath, which may have been put right, unless a format knows. */
static fx_status drop_names(fx_model *view, const fx_model *template, fx_error *err)
{
    const fx_model *file = view;
    if (view->count)
        fx_view_trace(&file, &(const fx_tensor *){view->tensors});
    bool knows_better = file->class->order_arrays;
    FX_TRY(fx_view_order_as_arrays(view, knows_better ? file : fx_view_base(view), template, err));
    return fx_view_positional(view, err);
}

fx_status fx_view_fit(fx_model *view, const fx_model *template, const fx_context *ctx,
                      fx_error *err)
{
    FX_TRY(fx_model_index_names(view, err));
    fx_view_refuse_overflow(view);
    bool has_names = !fx_model_is_positional(view);
    if (has_names && fx_model_is_positional(template))
        FX_TRY(drop_names(view, template, err));
    else if (has_names && template->twins)
        FX_TRY(fx_view_add_ties(view, template, err));
    else if (has_names && view->count > template->count &&
             fx_streq(template->format, "safetensors"))
        FX_TRY(drop_second_names(view, template, ctx, err));
    return fx_view_like(view, template, false, err);
}
