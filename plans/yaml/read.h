/* Parses YAML into a tree, within the limits of core/base/limits.h. */
#ifndef FX_PLANS_YAML_READ_H
#define FX_PLANS_YAML_READ_H

#include "plans/yaml/node.h"

typedef struct {
    fx_node *root;      /* A null node for an empty file. */
    fx_node duplicates; /* Each entry is a key, and a later one of the same map that replaced it. */
    fx_mark stray_tab;  /* The first tab that libyaml takes for a space and PyYAML refuses. */
    fx_mark odd_space;  /* The first non-breaking space that stands where a space is meant. */
    fx_mark rare_type;  /* The first !!binary, !!set, !!omap or !!pairs, kept as its plain form. */
    fx_mark failed_at;  /* After FX_ERR_DATA. The message leaves the place out. */
} fx_yaml;

#define FX_ODD_SPACE_PROBLEM "a non-breaking space (U+00A0), which YAML takes for a letter"
#define FX_ODD_SPACE_HINT "replace each with an ordinary space; they come with text from a web page"

fx_status fx_yaml_parse(fx_yaml *document, const fx_source *source, fx_arena *arena, fx_error *err);

#endif
