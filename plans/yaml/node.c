/* Looks into YAML trees, and changes them. */
#include "plans/yaml/node.h"

#include <math.h>
#include <stdlib.h>

fx_node *fx_node_new(fx_arena *arena, fx_node_kind kind, fx_mark at)
{
    fx_node *node = FX_NEW(arena, fx_node, 1);
    if (node)
        *node = (fx_node){.kind = kind, .at = at, .text = "", .weight = 1};
    return node;
}

fx_node *fx_node_new_text(fx_arena *arena, const char *text, fx_mark at)
{
    fx_node *node = fx_node_new(arena, FX_NODE_TEXT, at);
    if (node) {
        node->text = text;
        node->size = strlen(text);
    }
    return node;
}

fx_entry *fx_node_entry(const fx_node *map, const char *key)
{
    for (size_t i = 0; fx_node_is(map, FX_NODE_MAP) && i < map->count; i++) {
        const fx_node *each = map->entries[i].key;
        if (each->kind == FX_NODE_TEXT && fx_streq(each->text, key) && each->size == strlen(key))
            return &map->entries[i];
    }
    return NULL;
}

fx_node *fx_node_get(const fx_node *map, const char *key)
{
    const fx_entry *entry = fx_node_entry(map, key);
    return entry ? entry->value : NULL;
}

fx_node *fx_node_find(const fx_node *root, const char *path)
{
    for (size_t i = 0; root && i < root->count; i++) {
        const fx_entry *entry = &root->entries[i];
        fx_label index = entry->key ? (fx_label){""} : fx_label_printf("%zu", i);
        const char *name = entry->key ? entry->key->text : index.text;
        if (!fx_starts_with(path, name))
            continue;
        /* A key may hold dots itself, so a start that leads nowhere is not the end. */
        const char *rest = path + strlen(name);
        fx_node *found = !*rest         ? entry->value
                         : *rest == '.' ? fx_node_find(entry->value, rest + 1)
                                        : NULL;
        if (found)
            return found;
    }
    return NULL;
}

const char *fx_node_text(const fx_node *node)
{
    return fx_node_is(node, FX_NODE_TEXT) ? node->text : NULL;
}

const char *fx_node_kind_name(const fx_node *node)
{
    static const char *const names[] = {
        [FX_NODE_NULL] = "empty",         [FX_NODE_BOOL] = "true or false",
        [FX_NODE_INT] = "a whole number", [FX_NODE_FLOAT] = "a decimal number",
        [FX_NODE_TEXT] = "text",          [FX_NODE_TIMESTAMP] = "a date",
        [FX_NODE_LIST] = "a list",        [FX_NODE_MAP] = "a mapping",
    };
    return names[node ? node->kind : FX_NODE_NULL];
}

static fx_node_kind key_class(const fx_node *key)
{
    return key->kind == FX_NODE_BOOL || key->kind == FX_NODE_INT ? FX_NODE_FLOAT : key->kind;
}

bool fx_node_keys_comparable(const fx_node *a, const fx_node *b)
{
    return key_class(a) == key_class(b);
}

int fx_node_compare_keys(const fx_node *a, const fx_node *b)
{
    if (!fx_node_keys_comparable(a, b))
        return key_class(a) < key_class(b) ? -1 : 1;
    if (key_class(a) == FX_NODE_FLOAT) {
        if (isnan(a->number) || isnan(b->number))
            return !isnan(b->number) - !isnan(a->number);
        if (a->number != b->number || a->kind != FX_NODE_INT || b->kind != FX_NODE_INT)
            return (a->number > b->number) - (a->number < b->number);
    }
    int order = memcmp(a->text, b->text, FX_MIN(a->size, b->size));
    return order ? order : (a->size > b->size) - (a->size < b->size);
}

static int compare_entries(const void *left, const void *right)
{
    const fx_entry *a = *(fx_entry *const *)left, *b = *(fx_entry *const *)right;
    int order = fx_node_compare_keys(a->key, b->key);
    return order ? order : (a > b) - (a < b);
}

fx_entry **fx_node_sorted_entries(fx_arena *arena, const fx_node *map)
{
    fx_entry **sorted = FX_NEW(arena, fx_entry *, map->count);
    if (!sorted)
        return NULL;
    for (size_t i = 0; i < map->count; i++)
        sorted[i] = &map->entries[i];
    qsort(sorted, map->count, sizeof(fx_entry *), compare_entries);
    return sorted;
}

bool fx_node_append(fx_arena *arena, fx_node *collection, fx_node *key, fx_node *value)
{
    fx_entry *entries =
        fx_arena_grow(arena, collection->entries, collection->count, sizeof *entries);
    if (!entries)
        return false;
    collection->entries = entries;
    entries[collection->count++] = (fx_entry){key, value};
    return true;
}

bool fx_node_drop_repeats(fx_arena *arena, fx_node *map, fx_node *replaced)
{
    fx_entry **sorted = fx_node_sorted_entries(arena, map);
    if (!sorted)
        return false;
    for (size_t i = 1, first = 0; i < map->count; i++) {
        fx_entry *kept = sorted[first], *later = sorted[i];
        if (fx_node_compare_keys(kept->key, later->key) != 0) {
            first = i;
            continue;
        }
        if (replaced && !fx_node_append(arena, replaced, kept->key, later->key))
            return false;
        /* Findings should point at the line that counts; but 1 stays 1 when true replaces it. */
        if (kept->key->kind == FX_NODE_TEXT)
            kept->key = later->key;
        kept->value = later->value;
        later->value = NULL;
    }
    size_t kept = 0;
    for (size_t i = 0; i < map->count; i++)
        if (map->entries[i].value)
            map->entries[kept++] = map->entries[i];
    map->count = kept;
    return true;
}

bool fx_node_update(fx_arena *arena, fx_node *map, const fx_node *with)
{
    for (size_t i = 0, count = with->count; i < count; i++)
        if (!fx_node_append(arena, map, with->entries[i].key, with->entries[i].value))
            return false;
    return fx_node_drop_repeats(arena, map, NULL);
}
