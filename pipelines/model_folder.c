/* Accounts for every file of weights in a folder, before any is taken for the model. */
#include "pipelines/model_folder.h"

#include "core/base/path.h"
#include "core/formats/shards/shards.h"
#include "core/model/leftovers.h"
#include "core/model/patchwork.h"
#include "core/model/ties.h"
#include "pipelines/model_file.h"

/* What opens the model that has this file: its own folder, if that is another, or else the file. */
static const char *entrance(fx_model *model, const char *name)
{
    const char *path = fx_path_join(&model->arena, model->folder, name);
    bool has_own_folder = strchr(name, '/') && fx_weights_kind(fx_path_base(name));
    return path && has_own_folder ? fx_path_parent(&model->arena, path) : path;
}

static fx_status refuse(fx_model *model, fx_folder_files files, const char *cause, fx_error *err)
{
    enum { LONGEST_LIST = sizeof err->message / 2 };
    fx_buf list = {0};
    const char *last = "";
    size_t i = 0;
    for (; i < files.count && list.size < LONGEST_LIST; i++) {
        const char *path = entrance(model, files.names[i]);
        if (path && !fx_streq(path, last))
            fx_buf_printf(&list, "%s%s model inspect '%s'", i ? "; " : "", fx_program(), path);
        last = path ? path : last;
    }
    fx_error_set(err, "'%s' %s: %s%s", model->folder, cause, fx_buf_text(&list),
                 i < files.count ? "; and more" : "");
    fx_error_hint(err, "name one of these in place of the folder");
    fx_buf_release(&list);
    return FX_ERR_DATA;
}

static bool has_twin_in(const fx_model *model, const fx_model *copy, size_t position)
{
    for (size_t i = 0; copy->twins && i < copy->count; i++)
        if (copy->twins[i] == copy->twins[position] && fx_model_find(model, copy->tensors[i].name))
            return true;
    return false;
}

static fx_status is_within(const fx_model *model, const fx_model *copy, const fx_context *ctx,
                           bool *same, fx_error *err)
{
    fx_status st = FX_OK;
    for (size_t i = 0; i < copy->count && *same && st == FX_OK; i++) {
        const fx_tensor *theirs = &copy->tensors[i], *ours = fx_model_find(model, theirs->name);
        if (!ours) {
            *same = fx_tensor_is_leftover(theirs) || has_twin_in(model, copy, i);
            continue;
        }
        fx_model *pair = NULL;
        st = fx_patchwork_new(&pair, model, err);
        if (st == FX_OK)
            st = fx_patchwork_add(pair, model, ours, err);
        if (st == FX_OK)
            st = fx_patchwork_add(pair, copy, theirs, err);
        if (st == FX_OK)
            st = fx_tensors_equal(pair, &pair->tensors[0], &pair->tensors[1], same, ctx, err);
        fx_model_free(pair);
    }
    return st;
}

/* The Hub has many models in two formats, and training then replaces only one. Dates do not survive
 * a download, so the values decide. A file that is no model, as a Git LFS pointer, holds none. */
static fx_status check_copy(fx_model *model, const char *name, const char *first_name,
                            const fx_read_options *options, fx_error *err)
{
    const char *path = fx_path_join(&model->arena, model->folder, name);
    const char *first_path = fx_path_join(&model->arena, model->folder, first_name);
    if (!path || !first_path)
        return fx_out_of_memory(err);
    fx_model *first = NULL, *copy = NULL;
    bool same = true;
    fx_status st = fx_model_open(&first, first_path, options, err);
    if (st != FX_OK)
        goto done;
    fx_error unreadable = {0};
    st = fx_model_open(&copy, path, options, &unreadable);
    if (st == FX_OK)
        st = is_within(first, copy, options->ctx, &same, err);
    else if (st == FX_ERR_DATA)
        st = fx_warn_or_reject(options->ctx, err, "%s", unreadable.message);
    else
        *err = unreadable;
    if (st == FX_OK && !same) {
        st = refuse(model, (fx_folder_files){(const char *[]){first_name, name}, 2},
                    "has different weights in two formats", err);
        fx_error_hint(err, "name the one that was trained last, or remove the other");
    }
done:
    fx_model_free(first);
    fx_model_free(copy);
    return st;
}

/* The file that a loader takes in place of this one, which may be itself. */
static const char *preferred_to(fx_folder_files files, const char *name)
{
    const char *best = name, *base = fx_path_base(name), *kind = fx_weights_kind(base);
    size_t depth = (size_t)(base - name);
    for (size_t i = 0; kind && i < files.count; i++) {
        const char *other = files.names[i];
        if (strncmp(other, name, depth) == 0 && fx_weights_kind(other + depth) == kind &&
            fx_weights_rank(other + depth) < fx_weights_rank(best + depth))
            best = other;
    }
    return best;
}

/* sentence-transformers has its first module at the top, and each further one in a folder. */
static bool are_modules(fx_model *model, fx_folder_files files, const char *top)
{
    const char *list = fx_path_join(&model->arena, model->folder, "modules.json");
    for (size_t i = 0; i < files.count; i++)
        if (!fx_streq(fx_path_base(files.names[i]), top))
            return false;
    return list && fx_path_is_file(list) && !fx_ends_with(top, FX_INDEX_SUFFIX);
}

fx_status fx_model_read_folder(fx_model *model, const fx_read_options *options, fx_error *err)
{
    model->folder = model->path;
    const char *top = fx_folder_weights(model->folder);
    fx_folder_files all;
    FX_TRY(fx_folder_models(model->folder, &model->arena, &all, err));
    if (!top && !all.count)
        return fx_fail_with_hint(err, FX_ERR_DATA, "name the model's file",
                                 "'%s' is a folder, and has no model.safetensors, "
                                 "pytorch_model.bin or index of shards",
                                 model->folder);
    if (!top)
        return refuse(model, all, "is a folder, and is not itself a model; it holds", err);

    fx_folder_files parts = {FX_NEW(&model->arena, const char *, all.count + 1), 0};
    model->path = fx_path_join(&model->arena, model->folder, top);
    if (!parts.names || !model->path)
        return fx_out_of_memory(err);
    parts.names[parts.count++] = top;
    for (size_t i = 0; i < all.count; i++) {
        const char *name = all.names[i], *preferred = preferred_to(all, name);
        if (fx_streq(name, top) || fx_folder_file_is_earlier(name))
            continue;
        if (preferred == name)
            parts.names[parts.count++] = name;
        else
            FX_TRY(check_copy(model, name, preferred, options, err));
    }
    if (parts.count > 1 && !are_modules(model, parts, top))
        return refuse(model, parts, "holds more than one model", err);

    FX_TRY(fx_input_open(&model->input, model->path, err));
    if (parts.count == 1)
        return fx_model_read_index(model, options, err);
    fx_status st = fx_check_secrecy(options, false, err);
    if (st == FX_OK)
        st = fx_modules_read(model, parts, options, err);
    return fx_wrap(err, st, "cannot read '%s'", model->folder);
}
