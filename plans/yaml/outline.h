/* A YAML text as it is written: where each part lies, with aliases and merge keys unresolved. */
#ifndef FX_PLANS_YAML_OUTLINE_H
#define FX_PLANS_YAML_OUTLINE_H

#include "plans/yaml/source.h"

typedef enum { FX_PART_SCALAR, FX_PART_ALIAS, FX_PART_LIST, FX_PART_MAP } fx_part_kind;

typedef struct fx_part {
    fx_part_kind kind;
    size_t start, end; /* Bytes of the text, with any anchor and tag. */
    size_t column;     /* From 0. */
    bool in_brackets;  /* Of a list or a map. */
    bool is_block;     /* Of a scalar that starts with '|' or '>'. */
    const char *text;  /* Of a scalar or an alias; else empty. */
    const char *anchor;
    struct fx_part *parts; /* Of a map: key, value, key, value. */
    size_t count;
} fx_part;

/* For a text that fx_yaml_parse accepts, and that is not empty. */
fx_status fx_outline_read(fx_part *root, const fx_source *source, fx_arena *arena, fx_error *err);

#endif
