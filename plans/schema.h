/* The classes that a plan names and their settings, by release. Pipelines have their own tables. */
#ifndef FX_PLANS_SCHEMA_H
#define FX_PLANS_SCHEMA_H

#include "plans/plan.h"

#define FX_AGGREGATION_ROLE "aggregation_type"

typedef enum {
    FX_KEY_ANY,
    FX_KEY_BOOL,
    FX_KEY_INT,
    FX_KEY_NUMBER,
    FX_KEY_TEXT,
    FX_KEY_LIST,
    FX_KEY_OBJECTS,    /* A list of Python objects, so in a plan an empty one. */
    FX_KEY_PORT,       /* A number, or "auto". */
    FX_KEY_OVERWRITTEN /* OpenFL always supplies its own. */
} fx_key_type;

typedef struct {
    const char *name; /* NULL ends a table. */
    fx_key_type type;
    fx_releases releases;
    const char *other_name; /* What it is called in the other releases. */
    bool required;
    fx_releases required_in;
    bool nullable;
    double min, max;     /* Both zero: any. */
    const char *choices; /* Separated by spaces. */
    bool any_case;
    bool only_fx; /* fx's subclass has it, and OpenFL's class does not. */
} fx_schema_key;

typedef struct {
    const char *role, *name; /* A NULL role ends the table. */
    /* The class can be imported from each package, and from each submodule of the last of them. */
    const char *packages, *submodules;
    fx_releases releases;
    const fx_schema_key *keys; /* NULL: its settings are the workspace's business. */
    fx_release strict_from;    /* From then on an unknown setting is a TypeError; 0: never. */
    const char *other_name;
    bool submodules_only, abstract;
    bool is_fx; /* One of fx's subclasses. It refuses to start under the other releases. */
} fx_class;

typedef struct {
    const char *name; /* NULL ends the table. */
    fx_releases releases;
    bool has_template;
} fx_section;

extern const fx_section fx_sections[];
extern const fx_class fx_classes[];
extern const fx_schema_key fx_network_keys[];

/* The class that `template` imports for a role, in whichever release. NULL if there is none. */
const fx_class *fx_class_find(const char *role, const char *template);
/* Its usual import path. */
fx_label fx_class_template(const fx_class *class);

#endif
