/* A YAML tree with positions. It is what PyYAML's safe_load builds: an alias is the same node, and
 * merge keys are already merged. */
#ifndef FX_PLANS_YAML_NODE_H
#define FX_PLANS_YAML_NODE_H

#include "plans/yaml/source.h"

typedef enum {
    FX_NODE_NULL,
    FX_NODE_BOOL,
    FX_NODE_INT,
    FX_NODE_FLOAT,
    FX_NODE_TEXT,
    FX_NODE_TIMESTAMP,
    FX_NODE_LIST,
    FX_NODE_MAP
} fx_node_kind;

typedef struct fx_node fx_node;

/* The items of a list have no key. */
typedef struct {
    fx_node *key, *value;
} fx_entry;

struct fx_node {
    fx_node_kind kind;
    fx_mark at;
    const char *text; /* A scalar as PyYAML would write it, without quotes; else empty. */
    size_t size;      /* Text can hold a NUL. */
    double number;    /* For a bool, an int or a float. */
    bool plain;       /* Written without quotes or a tag. */
    fx_entry *entries;
    size_t count;
    size_t weight, height;   /* As parsed: nodes in it with aliases expanded, and its depth. */
    unsigned visits, anchor; /* For whoever walks the tree. */
};

fx_node *fx_node_new(fx_arena *arena, fx_node_kind kind, fx_mark at);
fx_node *fx_node_new_text(fx_arena *arena, const char *text, fx_mark at);

/* These take NULL, or a node of the wrong kind, and then find nothing. */
fx_entry *fx_node_entry(const fx_node *map, const char *key);
fx_node *fx_node_get(const fx_node *map, const char *key);
/* A path such as "aggregator.settings.rounds_to_train" or "assigner.settings.task_groups.0". */
fx_node *fx_node_find(const fx_node *root, const char *path);
const char *fx_node_text(const fx_node *node);

static inline bool fx_node_is(const fx_node *node, fx_node_kind kind)
{
    return node && node->kind == kind;
}

static inline bool fx_node_is_number(const fx_node *node)
{
    return fx_node_is(node, FX_NODE_INT) || fx_node_is(node, FX_NODE_FLOAT);
}

static inline bool fx_node_is_scalar(const fx_node *node)
{
    return node && node->kind < FX_NODE_LIST;
}

/* Absent counts as null. */
static inline bool fx_node_is_null(const fx_node *node)
{
    return !node || node->kind == FX_NODE_NULL;
}

/* "a list", "text" and so on. */
const char *fx_node_kind_name(const fx_node *node);

/* Orders keys as Python does, in which 1, 1.0 and true are the same key. */
int fx_node_compare_keys(const fx_node *a, const fx_node *b);
/* False if Python could not compare them. */
bool fx_node_keys_comparable(const fx_node *a, const fx_node *b);
/* A map's entries by key; equal keys keep their order. NULL if memory runs out. */
fx_entry **fx_node_sorted_entries(fx_arena *arena, const fx_node *map);

/* These return false if memory runs out. */
bool fx_node_append(fx_arena *arena, fx_node *collection, fx_node *key, fx_node *value);
/* Of equal keys, leaves the last value in the place of the first key, as a Python dict does.
 * `replaced`, if not NULL, gets the earlier and the later key of each such pair. */
bool fx_node_drop_repeats(fx_arena *arena, fx_node *map, fx_node *replaced);
/* Python's dict.update. */
bool fx_node_update(fx_arena *arena, fx_node *map, const fx_node *with);

#endif
