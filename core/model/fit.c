/* Fits a model to a template that another library saved. PyTorch stores tied weights under each of
 * their names, and safetensors under only one. */
#include "core/model/leftovers.h"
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

static fx_status drop_spare(fx_model *view, const fx_model *template, const fx_context *ctx,
                            fx_error *err)
{
    fx_tensor *kept = FX_NEW(&view->arena, fx_tensor, view->count);
    size_t count = 0;
    if (!kept)
        return fx_out_of_memory(err);
    for (const fx_tensor *tensor = view->tensors; tensor < view->tensors + view->count; tensor++) {
        const fx_tensor *original = NULL;
        if (fx_model_find(template, tensor->name)) {
            kept[count++] = *tensor;
            continue;
        }
        if (fx_tensor_is_leftover(tensor))
            continue;
        if (fx_streq(template->format, "safetensors"))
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

/* As it loads a folder, transformers adds the name of the base model, and renames the weights of
 * the first BERTs. */
static fx_status undo_renaming(fx_model *view, const fx_model *template, fx_error *err)
{
    bool has_prefix = true;
    for (size_t i = 0; i < view->count; i++)
        has_prefix &= !fx_model_find(template, view->tensors[i].name);
    for (fx_tensor *t = view->tensors; t < view->tensors + view->count; t++) {
        const char *dot = strchr(t->name, '.'), *name = has_prefix && dot ? dot + 1 : t->name;
        const char *old = fx_ends_with(name, "LayerNorm.weight") ? "gamma"
                          : fx_ends_with(name, "LayerNorm.bias") ? "beta"
                                                                 : NULL;
        if (old && !fx_model_find(template, name))
            name = fx_arena_printf(&view->arena, "%.*s.%s", (int)(strrchr(name, '.') - name), name,
                                   old);
        if (!name)
            return fx_out_of_memory(err);
        t->name = fx_model_find(template, name) ? name : t->name;
    }
    return fx_model_index_names(view, err);
}

fx_status fx_view_reconcile(fx_model *view, const fx_model *template, const fx_context *ctx,
                            fx_error *err)
{
    FX_TRY(fx_model_index_names(view, err));
    if (fx_model_is_positional(view) || fx_model_is_positional(template))
        return FX_OK;
    if (template->folder)
        FX_TRY(undo_renaming(view, template, err));
    if (template->twins)
        FX_TRY(fx_view_add_ties(view, template, err));
    return drop_spare(view, template, ctx, err);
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

fx_status fx_view_fit(fx_model *view, const fx_model *template, fx_error *err)
{
    FX_TRY(fx_model_index_names(view, err));
    fx_view_refuse_overflow(view);
    if (!fx_model_is_positional(view) && fx_model_is_positional(template))
        FX_TRY(drop_names(view, template, err));
    return fx_view_like(view, template, false, err);
}
