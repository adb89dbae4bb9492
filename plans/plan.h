/* A plan, merged with its defaults as one release of OpenFL would merge it. */
#ifndef FX_PLANS_PLAN_H
#define FX_PLANS_PLAN_H

#include "plans/release.h"
#include "plans/yaml/read.h"

#define FX_PLAN_PATH "plan/plan.yaml"
#define FX_CLASSES_MODULE "fx_pipelines.openfl"

/* May set `release` and one of the flags, and leaves the rest zero. Do not move it. */
typedef struct {
    fx_release release; /* If zero, parsing puts the workspace's here, or else the latest. */
    bool shipped_defaults_only;  /* Ignore defaults files in the workspace, as OpenFL does. */
    bool shipped_defaults_first; /* Use one only if OpenFL ships none of that name. */

    fx_arena arena;
    const fx_source *source;
    const char *workspace; /* Where relative paths start. */
    fx_yaml yaml;
    fx_node *root;            /* Always a map. */
    fx_node missing_defaults; /* A list of the `defaults` values that named nothing. */
    fx_node local_defaults;   /* A list of those that name a file in the workspace. */
    fx_mark failed_at;
} fx_plan;

/* Looks for FX_PLAN_PATH from the current folder upward. `path` is NULL if there is none. */
fx_status fx_plan_locate(const char **path, fx_arena *arena, fx_error *err);
/* The plan that `path` means: itself, or the one in that workspace or plan folder. */
const char *fx_plan_file(fx_arena *arena, const char *path);
/* fx_release_find for the workspace that the plan lies in. */
fx_status fx_plan_find_release(const fx_source *source, fx_release *release,
                               fx_release_origin *origin, fx_error *err);

/* Reads and merges. Errors name the file and the place. Release the plan even after one. */
fx_status fx_plan_load(fx_plan *plan, const char *path, fx_error *err);
/* Only reads. The plan owns the source. */
fx_status fx_plan_read_source(fx_plan *plan, const char *path, fx_source **source, fx_error *err);
/* Merges text that outlives the plan. The place of an error goes to `failed_at` instead. */
fx_status fx_plan_parse(fx_plan *plan, const fx_source *source, fx_error *err);
void fx_plan_release(fx_plan *plan);

/* True if the plan is for the workflow API, and not for the task runner API. */
bool fx_plan_is_workflow(const fx_plan *plan);
/* The table of defaults files that OpenFL ships for a plan of this kind. */
const fx_defaults_file *fx_plan_shipped_defaults(const fx_plan *plan);

/* True if the node is not written in the plan, but comes from a defaults file. False for NULL. */
bool fx_is_inherited(const fx_node *node);
/* section.settings.key, or NULL. */
fx_node *fx_plan_setting(const fx_plan *plan, const char *section, const char *key);
/* section.template, or NULL. */
const fx_node *fx_plan_template(const fx_plan *plan, const char *section);
/* True if the plan names a class of fx_pipelines.openfl. Those send differences their own way, keep
 * their state files exact, and carry along the tensors that sites never send. */
bool fx_plan_has_fx_classes(const fx_plan *plan);
/* A path in the plan as seen from the current folder. NULL if memory runs out. */
const char *fx_plan_resolve(fx_plan *plan, const char *path);

/* "init", "best" and "last". */
extern const char *const fx_state_names[3];
/* The setting that names that state file, if it is text. */
const fx_node *fx_plan_state_setting(const fx_plan *plan, const char *state_name);

#endif
