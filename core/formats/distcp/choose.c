/* Decides which of the dicts in a distributed checkpoint is the model. */
#include "core/formats/distcp/parts.h"
#include "core/formats/torch/torch.h"

enum { MOST_LISTED = 64 };

/* Different paths. Any past the limit are dropped. */
typedef struct {
    const char *paths[MOST_LISTED];
    size_t count;
} path_set;

static void add_path(path_set *set, const char *path)
{
    for (size_t i = 0; i < set->count; i++)
        if (fx_streq(set->paths[i], path))
            return;
    if (set->count < MOST_LISTED)
        set->paths[set->count++] = path;
}

/* The rest of a path that leads through `dict`, or NULL. */
static const char *inside(const char *path, const char *dict)
{
    size_t length = strlen(dict);
    if (!length)
        return path;
    return fx_starts_with(path, dict) && path[length] == '.' ? path + length + 1 : NULL;
}

static bool is_within(const char *path, const char *dict)
{
    return fx_streq(path, dict) || inside(path, dict);
}

static const char *shown(const char *dict)
{
    return dict[0] ? dict : ".";
}

/* An optimizer is what has "param_groups". */
static fx_status find_optimizers(fx_model *model, const fx_distcp_item *items, size_t count,
                                 path_set *found, fx_error *err)
{
    for (size_t i = 0; i < count; i++) {
        const char *name = items[i].name;
        const char *end = inside(name, "param_groups") ? name : strstr(name, ".param_groups");
        const char *path = end ? fx_arena_copy(&model->arena, name, (size_t)(end - name)) : NULL;
        if (path)
            add_path(found, path);
        else if (end)
            return fx_out_of_memory(err);
    }
    return FX_OK;
}

static bool is_optimizers(const fx_distcp_item *item, const path_set *optimizers)
{
    for (size_t i = 0; i < optimizers->count; i++) {
        const char *rest = inside(item->name, optimizers->paths[i]);
        if (rest && (is_within(rest, "state") || is_within(rest, "param_groups")))
            return true;
    }
    return false;
}

/* The only one, or the only one with a usual name. Else NULL. */
static const char *find_model(const path_set *candidates)
{
    const char *chosen = NULL;
    size_t usual = 0;
    for (size_t i = 0; i < candidates->count; i++) {
        const char *path = candidates->paths[i], *dot = strrchr(path, '.');
        if (candidates->count == 1 || fx_word_in(dot ? dot + 1 : path, FX_USUAL_MODEL_KEYS)) {
            chosen = path;
            usual++;
        }
    }
    return usual == 1 ? chosen : NULL;
}

static fx_status refuse_choice(const path_set *candidates, const path_set *optimizers,
                               const char *select, fx_error *err)
{
    if (!candidates->count)
        return fx_fail_with_hint(err, FX_ERR_DATA, "name the folder that has the model's weights",
                                 "it holds %s",
                                 optimizers->count ? "only an optimizer's state" : "no weights");
    fx_line paths = {""};
    for (size_t i = 0; i < candidates->count; i++)
        fx_line_add(&paths, ", ", "%s", shown(candidates->paths[i]));
    if (select)
        fx_error_set(err, "it has no state dict at '%s'", select);
    else
        fx_error_set(err, "it is not clear which of its parts is the model");
    fx_error_hint(err, "choose with %s: %s", fx_option("select"), paths.text);
    return FX_ERR_DATA;
}

static fx_status note(fx_model *model, const path_set *set, const char *kind, bool is_model,
                      fx_error *err)
{
    for (size_t i = 0; i < set->count; i++)
        FX_TRY(fx_model_add_extra(model, (fx_extra){shown(set->paths[i]), kind, is_model}, err));
    return FX_OK;
}

fx_status fx_distcp_choose(fx_model *model, fx_distcp_item *items, size_t count, const char *select,
                           fx_error *err)
{
    path_set optimizers = {0}, candidates = {0}, others = {0}, rest = {0};
    FX_TRY(find_optimizers(model, items, count, &optimizers, err));
    for (size_t i = 0; i < count; i++)
        if (items[i].is_weight && !is_optimizers(&items[i], &optimizers))
            add_path(&candidates, items[i].dict);
    const char *chosen = !select ? find_model(&candidates) : fx_streq(select, ".") ? "" : select;

    /* Beside weights in the outermost dict, the inner ones are a trainer's own state. */
    bool takes_inner = select || (chosen && chosen[0]), found = false;
    for (fx_distcp_item *item = items; chosen && item < items + count; item++) {
        if (is_optimizers(item, &optimizers))
            continue;
        if (takes_inner ? is_within(item->dict, chosen) : !item->dict[0])
            item->key = inside(item->name, chosen);
        else if (item->is_weight)
            add_path(&others, item->dict);
        else
            add_path(&rest, item->dict[0] ? item->dict : item->name);
        found |= item->key && item->is_tensor;
    }
    if (!found)
        return refuse_choice(&candidates, &optimizers, select, err);
    FX_TRY(note(model, &others, "other tensors", true, err));
    FX_TRY(note(model, &optimizers, "an optimizer's state", false, err));
    return note(model, &rest, "other state", false, err);
}
