/* One weight can be "lstm/kernel", "lstm/lstm_cell/kernel" or "model/lstm/lstm_cell/kernel:0". */
#include "core/model/keras_names.h"

#include <stdlib.h>

/* Of the name without its ":0". */
static size_t bare_length(const char *name)
{
    size_t length = strlen(name);
    return fx_is_keras2_name(name) ? length - strlen(":0") : length;
}

bool fx_is_keras2_name(const char *name)
{
    return fx_ends_with(name, ":0");
}

static bool same_but_for_suffix(const char *a, const char *b)
{
    return bare_length(a) == bare_length(b) && memcmp(a, b, bare_length(a)) == 0;
}

/* True if `brief` is `full` with some of its folders left out. */
static bool abridges(const char *brief, const char *full)
{
    for (const char *slash; (slash = strchr(full, '/')); full = slash + 1)
        if (strncmp(brief, full, (size_t)(slash + 1 - full)) == 0)
            brief += slash + 1 - full;
    return same_but_for_suffix(brief, full);
}

static bool same_but_for_folders(const char *a, const char *b)
{
    return abridges(a, b) || abridges(b, a);
}

static fx_status ambiguous(const fx_model *model, const char *name, const fx_model *other,
                           const char *first, const char *second, fx_error *err)
{
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             "tell the weights apart by name; OpenFL 1.7 keeps only one 'kernel' "
                             "of a layer that has several",
                             "'%s' of '%s' could be '%s' or '%s' of '%s'", name, model->path, first,
                             second, other->path);
}

static fx_status respell(fx_model *view, const fx_model *keras,
                         bool (*same)(const char *, const char *), fx_error *err)
{
    fx_tensor **strangers = FX_NEW(&view->arena, fx_tensor *, view->count);
    const char **names = FX_NEW(&view->arena, const char *, view->count);
    size_t count = 0;
    if (!strangers || !names)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < view->count; i++)
        if (!fx_model_find(keras, view->tensors[i].name))
            strangers[count++] = &view->tensors[i];

    for (size_t k = 0; k < keras->count; k++) {
        const char *wanted = keras->tensors[k].name, *found = NULL;
        if (fx_model_find(view, wanted))
            continue;
        for (size_t i = 0; i < count; i++) {
            const char *name = strangers[i]->name;
            if (!same(name, wanted))
                continue;
            if (found)
                return ambiguous(keras, wanted, view, found, name, err);
            if (names[i])
                return ambiguous(view, name, keras, names[i], wanted, err);
            found = name;
            names[i] = wanted;
        }
    }
    for (size_t i = 0; i < count; i++)
        if (names[i])
            strangers[i]->name = names[i];
    return fx_model_index_names(view, err);
}

fx_status fx_view_respell(fx_model *view, const fx_model *keras, fx_error *err)
{
    FX_TRY(respell(view, keras, same_but_for_suffix, err));
    return respell(view, keras, same_but_for_folders, err);
}

/* Skips the "_2" of "dense_2/", if that comes next. */
static const char *past_number(const char *name)
{
    size_t digits = *name == '_' ? strspn(name + 1, "0123456789") : 0;
    return digits && name[1 + digits] == '/' ? name + 1 + digits : name;
}

static int compare_without_numbers(const char *a, const char *b)
{
    for (;; a++, b++) {
        a = past_number(a);
        b = past_number(b);
        if (*a != *b || !*a)
            return (unsigned char)*a - (unsigned char)*b;
    }
}

static int by_kind_and_number(const void *a, const void *b)
{
    const char *x = (*(const fx_tensor *const *)a)->name, *y = (*(const fx_tensor *const *)b)->name;
    int order = compare_without_numbers(x, y);
    return order ? order : strverscmp(x, y);
}

static const fx_tensor **sort_by_kind(const fx_model *model, fx_arena *arena)
{
    const fx_tensor **sorted = FX_NEW(arena, const fx_tensor *, model->count);
    for (size_t i = 0; sorted && i < model->count; i++)
        sorted[i] = &model->tensors[i];
    if (sorted)
        qsort(sorted, model->count, sizeof(const fx_tensor *), by_kind_and_number);
    return sorted;
}

fx_status fx_view_renumber(fx_model *view, const fx_model *reference, fx_error *err)
{
    if (view->count != reference->count)
        return FX_OK;
    const fx_tensor **own = sort_by_kind(view, &view->arena);
    const fx_tensor **wanted = sort_by_kind(reference, &view->arena);
    if (!own || !wanted)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < view->count; i++)
        if (compare_without_numbers(own[i]->name, wanted[i]->name) != 0)
            return FX_OK;
    for (size_t i = 0; i < view->count; i++)
        view->tensors[own[i] - view->tensors].name = wanted[i]->name;
    return fx_model_index_names(view, err);
}
