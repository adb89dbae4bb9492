/* Rebuilds the tree of layers. A layer is a group with its own weights in `vars`, and a group for
 * each attribute that holds a layer or a list of them. */
#include "core/formats/keras/tree.h"

#include <stdlib.h>

#include "core/base/limits.h"
#include "core/formats/keras/config.h"
#include "core/model/keras_names.h"
#include "core/model/omission.h"

typedef struct node {
    const char *key;
    const fx_keras_link *link; /* The first that led here. */
    const char *name;
    struct node *children;
    size_t count, weights;
    size_t rank; /* Its place among its parent's children. */
    const json_t *config;
} node;

typedef struct {
    fx_model *model;
    fx_keras_links *weights;
    fx_error *err;
} walk;

/* The attributes in which one release of Keras or another keeps a model's layers. */
static bool is_layer_list(const char *key)
{
    return fx_word_in(key, "layers _layers _operations _layer_checkpoint_dependencies");
}

static bool is_training_state(const char *key)
{
    return fx_ends_with(key, "optimizer") || fx_word_in(key, "metrics _metrics");
}

static fx_status note_training_state(walk *w, const char *key)
{
    const fx_model *model = w->model;
    if (model->extra_count && fx_streq(model->extras[model->extra_count - 1].name, key))
        return FX_OK;
    return fx_model_add_extra(w->model, (fx_extra){key, "training state", false}, w->err);
}

/* Links come depth first, so only the last child can be met again. */
static node *enter(fx_arena *arena, node *parent, const char *key, const fx_keras_link *link)
{
    if (!parent->count || !fx_streq(parent->children[parent->count - 1].key, key)) {
        node *children = fx_arena_grow(arena, parent->children, parent->count, sizeof *children);
        if (!children)
            return NULL;
        parent->children = children;
        children[parent->count] = (node){.key = key, .link = link, .rank = parent->count};
        parent->count++;
    }
    return &parent->children[parent->count - 1];
}

static fx_status insert(walk *w, node *root, const fx_keras_link *link)
{
    node *trail[FX_MAX_NESTING + 1] = {root};
    size_t depth = 0;
    for (const char *at = link->path; *at; at += !!*at) {
        size_t length = strcspn(at, "/\\"); /* Keras 2 on Windows wrote both. */
        const char *key = fx_arena_copy(&w->model->arena, at, length);
        if (depth == FX_MAX_NESTING)
            return fx_reject(w->err, "its groups are nested past the limit of %d", FX_MAX_NESTING);
        if (key && is_training_state(key) && !(depth && is_layer_list(trail[depth]->key)))
            return link->is_dataset ? note_training_state(w, key) : FX_OK;
        trail[depth + 1] = key ? enter(&w->model->arena, trail[depth], key, link) : NULL;
        if (!trail[++depth])
            return fx_out_of_memory(w->err);
        at += length;
    }
    if (!link->is_dataset) {
        if (depth && link->name)
            trail[depth - 1]->name = link->name;
        return FX_OK;
    }
    if (depth < 2 || !fx_streq(trail[depth - 1]->key, "vars") || trail[depth]->link != link)
        return fx_model_omit(w->model,
                             (fx_omission){link->path, "it is a dataset of no layer",
                                           "load the file in Keras, and save it again"},
                             w->err);
    for (size_t i = 0; i <= depth; i++)
        trail[i]->weights++;
    return FX_OK;
}

static int by_rank(const void *left, const void *right)
{
    const node *a = left, *b = right;
    return a->rank != b->rank ? (a->rank < b->rank ? -1 : 1) : strcmp(a->key, b->key);
}

static void sort_children(node *parent, bool order_is_known, walk *w)
{
    size_t holders = 0;
    for (size_t i = 0; i < parent->count; i++)
        holders += parent->children[i].weights && !fx_streq(parent->children[i].key, "vars");
    if (holders > 1 && !order_is_known && !w->model->unordered)
        w->model->unordered = parent->name ? parent->name : parent->key;
    if (parent->count)
        qsort(parent->children, parent->count, sizeof(node), by_rank);
}

static fx_status add_vars(walk *w, node *vars, const char *prefix, const char *names)
{
    for (size_t i = 0; i < vars->count; i++)
        vars->children[i].rank = strtoul(vars->children[i].key, NULL, 10);
    sort_children(vars, true, w);
    for (const node *var = vars->children; var < vars->children + vars->count; var++) {
        if (!var->weights || !var->link->is_dataset)
            continue;
        const char *name = names ? names : var->key;
        size_t length = names ? strcspn(names, " ") : strlen(name);
        if (names)
            names += length + !!names[length];
        fx_arena *arena = &w->model->arena;
        fx_keras_link *items =
            fx_arena_grow(arena, w->weights->items, w->weights->count, sizeof *items);
        name = fx_arena_printf(arena, "%s/%.*s", prefix, (int)length, name);
        if (!items || !name)
            return fx_out_of_memory(w->err);
        w->weights->items = items;
        items[w->weights->count++] = (fx_keras_link){var->link->path, name, true, true};
    }
    return FX_OK;
}

/* Keras numbers the members of a list within their class: dense, dropout, dense_1. */
static fx_status match_configs(walk *w, node *list, const json_t *configs)
{
    json_t *seen = json_object(), *places = json_object();
    bool failed = !seen || !places;
    for (size_t i = 0; !failed && i < json_array_size(configs); i++) {
        fx_label class = fx_keras_class(json_array_get(configs, i));
        json_int_t earlier = json_integer_value(json_object_get(seen, class.text));
        fx_label key = earlier ? fx_label_printf("%s_%lld", class.text, (long long)earlier) : class;
        failed = json_object_set_new_nocheck(seen, class.text, json_integer(earlier + 1)) ||
                 json_object_set_new_nocheck(places, key.text, json_integer((json_int_t)i));
    }
    bool all_placed = true, all_listed = true;
    for (size_t i = 0; i < list->count; i++) {
        node *member = &list->children[i];
        all_placed &= !member->weights || member->link->is_placed;
        all_listed &= !member->weights || json_object_get(places, member->key);
    }
    for (size_t i = 0; all_listed && i < list->count; i++) {
        node *member = &list->children[i];
        member->rank = (size_t)json_integer_value(json_object_get(places, member->key));
        member->config = json_array_get(configs, member->rank);
    }
    sort_children(list, all_placed || all_listed, w);
    json_decref(seen);
    json_decref(places);
    return failed ? fx_out_of_memory(w->err) : FX_OK;
}

/* Keras saves attributes alphabetically, but lists their weights in the order of their making. */
static void order_attributes(walk *w, node *layer)
{
    bool all_known = true;
    for (size_t i = 0; i < layer->count; i++) {
        node *child = &layer->children[i];
        bool is_own = fx_streq(child->key, "vars");
        size_t rank = fx_keras_attribute_rank(child->key);
        all_known &= is_own || rank || !child->weights;
        child->rank = is_own ? 0 : rank ? rank : FX_MAX_TENSORS + i;
        child->config = fx_keras_setting(layer->config, child->key);
    }
    sort_children(layer, all_known, w);
}

static const char *weight_names(const node *layer, size_t count)
{
    const char *key = layer->key + (layer->key[0] == '_');
    /* An attribute's key tells no class, but a name that Keras chose does. */
    const fx_label classes[] = {fx_keras_class(layer->config), fx_keras_unnumbered(key),
                                fx_keras_unnumbered(layer->name ? layer->name : "")};
    const char *names = NULL;
    for (size_t i = 0; !names && i < FX_COUNT(classes); i++)
        names = fx_keras_weight_names(classes[i].text, layer->config, count);
    return names;
}

static bool is_list(const node *group)
{
    for (size_t i = 0; i < group->count; i++)
        if (fx_streq(group->children[i].key, "vars"))
            return false;
    return is_layer_list(group->key) || !group->count ||
           !(fx_keras_attribute_rank(group->children->key) || is_layer_list(group->children->key));
}

static int by_name(const void *left, const void *right)
{
    return strcmp(((const fx_keras_link *)left)->name, ((const fx_keras_link *)right)->name);
}

/* Sorts them to find out. */
static bool are_distinct(fx_keras_link *links, size_t count)
{
    qsort(links, count, sizeof *links, by_name);
    for (size_t i = 1; i < count; i++)
        if (fx_streq(links[i - 1].name, links[i].name))
            return false;
    return true;
}

/* OpenFL names a weight by the model's own layer alone, as in lstm/kernel, where that is clear. */
static fx_status shorten_names(walk *w, size_t first, const char *layer)
{
    fx_arena *arena = &w->model->arena;
    size_t count = w->weights->count - first;
    fx_keras_link *brief = FX_NEW(arena, fx_keras_link, count);
    for (size_t i = 0; brief && i < count; i++) {
        const char *name = w->weights->items[first + i].name;
        brief[i] = w->weights->items[first + i];
        brief[i].name = fx_arena_printf(arena, "%s%s", layer, strrchr(name, '/'));
        if (!brief[i].name)
            return fx_out_of_memory(w->err);
    }
    fx_keras_link *sorted = brief ? fx_arena_copy(arena, brief, count * sizeof *brief) : NULL;
    if (!sorted)
        return fx_out_of_memory(w->err);
    if (count && are_distinct(sorted, count))
        memcpy(w->weights->items + first, brief, count * sizeof *brief);
    return FX_OK;
}

static fx_status add_parts(walk *w, node *layer, const char *prefix);

/* `prefix` is the name of the layer that holds `group`, or NULL for the model. */
static fx_status add_group(walk *w, node *group, const json_t *holder, const char *prefix)
{
    if (!group->weights)
        return FX_OK;
    if (is_list(group)) {
        FX_TRY(match_configs(
            w, group, fx_keras_setting(holder, is_layer_list(group->key) ? "layers" : group->key)));
        for (size_t i = 0; i < group->count; i++)
            FX_TRY(add_group(w, &group->children[i], NULL, prefix));
        return FX_OK;
    }
    const char *name = group->name;
    if (!name)
        name = json_string_value(fx_keras_setting(group->config, "name"));
    name = fx_arena_printf(&w->model->arena, "%s%s%s", prefix ? prefix : "", prefix ? "/" : "",
                           name ? name : group->key);
    FX_TRY(name ? fx_tensor_check_name(name, w->err) : fx_out_of_memory(w->err));
    size_t first = w->weights->count;
    FX_TRY(add_parts(w, group, name));
    return prefix ? FX_OK : shorten_names(w, first, name);
}

static fx_status add_parts(walk *w, node *layer, const char *prefix)
{
    order_attributes(w, layer);
    for (size_t i = 0; i < layer->count; i++) {
        node *child = &layer->children[i];
        if (!fx_streq(child->key, "vars"))
            FX_TRY(add_group(w, child, layer->config, prefix));
        else if (child->weights)
            FX_TRY(add_vars(w, child, prefix ? prefix : FX_KERAS_OWN_WEIGHTS,
                            prefix ? weight_names(layer, child->count) : NULL));
    }
    return FX_OK;
}

/* Layers of a user's own class may share a name. Their paths never do. */
static fx_status keep_names_distinct(walk *w)
{
    size_t count = w->weights->count;
    if (!count)
        return FX_OK;
    fx_keras_link *sorted =
        fx_arena_copy(&w->model->arena, w->weights->items, count * sizeof *sorted);
    if (!sorted)
        return fx_out_of_memory(w->err);
    if (!are_distinct(sorted, count))
        for (size_t i = 0; i < count; i++)
            w->weights->items[i].name = w->weights->items[i].path;
    return FX_OK;
}

fx_status fx_keras_name_weights(fx_model *model, fx_keras_links links, fx_span config,
                                fx_keras_links *weights, fx_error *err)
{
    walk w = {model, weights, err};
    node root = {.key = "the model"};
    json_t *parsed = NULL;
    *weights = (fx_keras_links){0};
    for (size_t i = 0; i < links.count; i++)
        FX_TRY(insert(&w, &root, &links.items[i]));
    if (config.size)
        FX_TRY(fx_keras_parse_config(&parsed, config, err));
    root.config = parsed;
    fx_status st = add_parts(&w, &root, NULL);
    json_decref(parsed);
    if (st == FX_OK && weights->count != root.weights)
        return fx_reject(err, "its groups are not laid out as Keras's layers are");
    return st == FX_OK ? keep_names_distinct(&w) : st;
}
