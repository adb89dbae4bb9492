/* Filters, renames and reorders the tensors of a view. */
#include "core/model/rearrange.h"

#include <fnmatch.h>
#include <inttypes.h>

#include "core/model/keras_names.h"
#include "core/model/omission.h"

/* Marks each glob that matches in `used`. */
static bool any_matches(fx_globs globs, const char *name, const char *stripped, bool *used)
{
    bool any = false;
    for (size_t i = 0; i < globs.count; i++)
        if (fnmatch(globs.globs[i], name, 0) == 0 || fnmatch(globs.globs[i], stripped, 0) == 0)
            any = used[i] = true;
    return any;
}

static void warn_of_unused(fx_globs globs, const bool *used, const fx_context *ctx)
{
    for (size_t i = 0; i < globs.count; i++)
        if (!used[i])
            fx_warn(ctx, "the glob '%s' matches no tensor", globs.globs[i]);
}

typedef struct {
    const fx_selection *selection;
    const char *prefix;
    bool *included, *excluded; /* For each glob, whether it has matched. */
} filter;

/* The name without its prefix, or NULL if the globs leave it out. */
static const char *pass(filter *f, const char *name)
{
    const fx_selection *selection = f->selection;
    const char *stripped = name + (fx_starts_with(name, f->prefix) ? strlen(f->prefix) : 0);
    bool wanted =
        any_matches(selection->include, name, stripped, f->included) || !selection->include.count;
    return any_matches(selection->exclude, name, stripped, f->excluded) || !wanted ? NULL
                                                                                   : stripped;
}

fx_status fx_view_select(fx_model *view, const fx_selection *selection, const fx_context *ctx,
                         fx_error *err)
{
    const char *prefix = selection->strip_prefix ? selection->strip_prefix : "";
    filter f = {.selection = selection,
                .prefix = prefix,
                .included = FX_NEW(&view->arena, bool, selection->include.count),
                .excluded = FX_NEW(&view->arena, bool, selection->exclude.count)};
    if (!f.included || !f.excluded)
        return fx_out_of_memory(err);

    for (size_t i = 0; i < view->omission_count; i++) {
        fx_status st = pass(&f, view->omissions[i].name)
                           ? fx_omission_refuse(&view->omissions[i], err)
                           : FX_OK;
        FX_TRY(fx_wrap(err, st, "cannot read '%s'", view->path));
    }
    view->omission_count = 0;

    size_t kept = 0;
    for (size_t i = 0; i < view->count; i++) {
        fx_tensor tensor = view->tensors[i];
        const char *stripped = pass(&f, tensor.name);
        if (!stripped)
            continue;
        tensor.name = selection->add_prefix
                          ? fx_arena_printf(&view->arena, "%s%s", selection->add_prefix, stripped)
                          : stripped;
        FX_TRY(tensor.name ? fx_tensor_check_name(tensor.name, err) : fx_out_of_memory(err));
        view->tensors[kept++] = tensor;
    }
    if (view->count && !kept)
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            FX_HINT("'%s model inspect' lists the names; a glob must match a whole one",
                    fx_program()),
            "the globs leave no tensor of '%s'", view->path);
    view->count = kept;
    warn_of_unused(selection->include, f.included, ctx);
    warn_of_unused(selection->exclude, f.excluded, ctx);
    return fx_model_index_names(view, err);
}

static const char *replace_all(fx_arena *arena, const char *name, const char *old,
                               const char *replacement)
{
    fx_buf text = {0};
    for (const char *found; (found = strstr(name, old)); name = found + strlen(old))
        fx_buf_printf(&text, "%.*s%s", (int)(found - name), name, replacement);
    fx_buf_puts(&text, name);
    const char *result = text.failed ? NULL : fx_arena_copy(arena, text.data, text.size);
    fx_buf_release(&text);
    return result;
}

fx_status fx_view_rename(fx_model *view, const char *old, const char *replacement,
                         const fx_context *ctx, fx_error *err)
{
    bool any = false;
    for (fx_tensor *tensor = view->tensors; tensor < view->tensors + view->count; tensor++) {
        if (!strstr(tensor->name, old))
            continue;
        any = true;
        const char *name = replace_all(&view->arena, tensor->name, old, replacement);
        FX_TRY(name ? fx_tensor_check_name(name, err) : fx_out_of_memory(err));
        tensor->name = name;
    }
    if (!any)
        fx_warn(ctx, "no tensor's name has '%s' in it", old);
    return fx_model_index_names(view, err);
}

bool fx_model_is_positional(const fx_model *model)
{
    for (size_t i = 0; i < model->count; i++)
        if (!fx_model_find(model, fx_positional_name(i).text))
            return false;
    return model->count > 0;
}

bool fx_model_has_layer_names(const fx_model *model)
{
    for (size_t i = 0; i < model->count; i++)
        if (!strchr(model->tensors[i].name, '/'))
            return false;
    return model->count > 0;
}

fx_status fx_view_positional(fx_model *view, fx_error *err)
{
    for (size_t i = 0; i < view->count; i++) {
        view->tensors[i].name = fx_arena_strdup(&view->arena, fx_positional_name(i).text);
        if (!view->tensors[i].name)
            return fx_out_of_memory(err);
    }
    return fx_model_index_names(view, err);
}

static fx_status report_stranger(const fx_model *view, const fx_model *reference, fx_error *err)
{
    const fx_tensor *extra = view->tensors;
    while (fx_model_find(reference, extra->name))
        extra++;
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        FX_HINT("'%s model diff' lists the differences; %s and %s can mend them", fx_program(),
                fx_option("strip_prefix"), fx_option("exclude")),
        "'%s' has the tensor '%s', which '%s' lacks", view->path, extra->name, reference->path);
}

bool fx_model_stops_short(const fx_model *model, const fx_model *whole)
{
    bool is_start = model->format && fx_streq(model->format, "pbuf") && model->count < whole->count;
    for (size_t i = 0; is_start && i < model->count; i++)
        is_start = fx_streq(model->tensors[i].name, whole->tensors[i].name);
    return is_start;
}

fx_status fx_model_check_has_values(const fx_model *model, fx_error *err)
{
    if (fx_model_values(model) || model->omission_count)
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             "if its weights were spread over several processes, gather them, and "
                             "save it again",
                             "'%s' has no values: %s", model->path,
                             model->count ? "all its tensors are empty" : "it holds no tensor");
}

static bool is_scalar(const fx_tensor *tensor)
{
    return tensor->count == 1 && tensor->rank <= 1;
}

void fx_view_match_scalars(fx_model *view, const fx_model *reference)
{
    for (fx_tensor *t = view->tensors; t < view->tensors + view->count; t++) {
        const fx_tensor *wanted = is_scalar(t) ? fx_model_find(reference, t->name) : NULL;
        if (wanted && is_scalar(wanted)) {
            t->rank = wanted->rank;
            t->shape = wanted->shape;
        }
    }
}

/* `found` is the model's counterpart of the reference's tensor `wanted`, or NULL. */
static fx_status check_counterpart(const fx_model *model, const fx_tensor *found,
                                   const fx_model *reference, const fx_tensor *wanted,
                                   fx_error *err)
{
    if (!found && !fx_model_stops_short(model, reference))
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            FX_HINT("'%s model diff' lists the differences; %s and %s can mend names", fx_program(),
                    fx_option("strip_prefix"), fx_option("like")),
            "'%s' lacks the tensor '%s', which '%s' has", model->path, wanted->name,
            reference->path);
    if (!found)
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            "it has only the tensors before that one; if it was written with all, copy it again",
            "'%s', which ends at byte %" PRIu64 ", lacks the tensor '%s', which '%s' has",
            model->path, model->size, wanted->name, reference->path);
    if (!fx_tensor_same_shape(found, wanted))
        return fx_fail_with_hint(err, FX_ERR_DATA, "check that the two are of one architecture",
                                 "tensor '%s' has the shape %s in '%s', and %s in '%s'",
                                 wanted->name, fx_tensor_shape_label(found).text, model->path,
                                 fx_tensor_shape_label(wanted).text, reference->path);
    return FX_OK;
}

fx_status fx_model_check_like(const fx_model *model, const fx_model *reference, fx_error *err)
{
    for (size_t i = 0; i < reference->count; i++) {
        const fx_tensor *wanted = &reference->tensors[i];
        FX_TRY(
            check_counterpart(model, fx_model_find(model, wanted->name), reference, wanted, err));
    }
    return model->count > reference->count ? report_stranger(model, reference, err) : FX_OK;
}

static fx_status take_names(fx_model *view, const fx_model *reference, fx_error *err)
{
    if (fx_model_is_positional(reference))
        return FX_OK;
    if (!fx_model_is_positional(view)) {
        if (reference->format && fx_streq(reference->format, "keras"))
            FX_TRY(fx_view_respell(view, reference, err));
        return fx_model_has_layer_names(view) ? fx_view_renumber(view, reference, err) : FX_OK;
    }
    if (view->count != reference->count)
        return fx_fail_with_hint(err, FX_ERR_DATA, "give a reference of the same architecture",
                                 "'%s' has %zu arrays, and '%s' has %zu tensors", view->path,
                                 view->count, reference->path, reference->count);
    return fx_view_name_arrays(view, reference, err);
}

fx_status fx_view_like(fx_model *view, const fx_model *reference, bool allow_missing, fx_error *err)
{
    FX_TRY(take_names(view, reference, err));
    fx_view_match_scalars(view, reference);
    fx_tensor *ordered = FX_NEW(&view->arena, fx_tensor, view->count);
    size_t count = 0;
    if (!ordered)
        return fx_out_of_memory(err);

    for (size_t i = 0; i < reference->count; i++) {
        const fx_tensor *wanted = &reference->tensors[i];
        const fx_tensor *found = fx_model_find(view, wanted->name);
        if (!found && allow_missing)
            continue;
        FX_TRY(check_counterpart(view, found, reference, wanted, err));
        ordered[count] = *found;
        ordered[count].name = wanted->name;
        ordered[count++].dtype = wanted->dtype;
    }
    if (count < view->count)
        return report_stranger(view, reference, err);
    view->tensors = ordered;
    return fx_model_index_names(view, err);
}

fx_status fx_view_take_names(fx_model *view, const fx_model *reference, fx_error *err)
{
    FX_TRY(fx_view_like(view, reference, true, err));
    for (fx_tensor *t = view->tensors; t < view->tensors + view->count; t++)
        t->dtype = ((const fx_tensor *)t->detail)->dtype;
    return FX_OK;
}
