/* Finds plans, and merges their defaults. */
#include "plans/plan.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/base/path.h"

const char *const fx_state_names[3] = {"init", "best", "last"};

fx_status fx_plan_locate(const char **path, fx_arena *arena, fx_error *err)
{
    char here[PATH_MAX];
    const char *level = getcwd(here, sizeof here) ? here : "";
    for (*path = FX_PLAN_PATH; *path; *path = fx_arena_printf(arena, "../%s", *path)) {
        if (fx_path_is_file(*path))
            return FX_OK;
        level = strchr(level, '/');
        if (!level++) {
            *path = NULL;
            return FX_OK;
        }
    }
    return fx_out_of_memory(err);
}

const char *fx_plan_file(fx_arena *arena, const char *path)
{
    if (!fx_path_is_folder(path))
        return path;
    const char *nested = fx_path_join(arena, path, FX_PLAN_PATH);
    const char *direct = fx_path_join(arena, path, "plan.yaml");
    if (!nested || !direct)
        return NULL;
    return !fx_path_exists(nested) && fx_path_exists(direct) ? direct : nested;
}

/* A plan lies in WORKSPACE/plan, or in WORKSPACE/plan/plans/NAME. Elsewhere it stands alone. */
static const char *find_workspace(fx_arena *arena, const char *plan_path)
{
    char real[PATH_MAX];
    const char *folder = fx_path_parent(arena, plan_path);
    if (!folder || !realpath(folder, real))
        return folder;
    bool in_plan = fx_ends_with(real, "/plan") || fx_streq(fx_path_base(folder), "plan");
    *strrchr(real, '/') = '\0';
    for (int up = in_plan ? 1 : fx_ends_with(real, "/plan/plans") ? 3 : 0; folder && up; up--)
        folder = fx_path_parent(arena, folder);
    return folder;
}

fx_status fx_plan_find_release(const fx_source *source, fx_release *release,
                               fx_release_origin *origin, fx_error *err)
{
    fx_arena arena = {0};
    const char *workspace = find_workspace(&arena, source->path);
    fx_status st = workspace ? fx_release_find(release, origin, workspace, &arena, err)
                             : fx_out_of_memory(err);
    fx_arena_release(&arena);
    return st;
}

const char *fx_plan_resolve(fx_plan *plan, const char *path)
{
    return fx_path_join(&plan->arena, plan->workspace, path);
}

static fx_status parse_map(fx_plan *plan, const fx_source *source, fx_yaml *yaml, fx_error *err)
{
    fx_status st = fx_yaml_parse(yaml, source, &plan->arena, err);
    plan->failed_at = yaml->failed_at;
    if (st != FX_OK || yaml->root->kind == FX_NODE_MAP)
        return st;
    plan->failed_at = yaml->root->at;
    return fx_fail_with_hint(err, FX_ERR_DATA, "a plan has sections, such as 'aggregator:'",
                             "the file must be a mapping, and it is %s",
                             fx_node_kind_name(yaml->root));
}

bool fx_plan_is_workflow(const fx_plan *plan)
{
    return fx_node_get(plan->root, "federated_flow") != NULL;
}

const fx_defaults_file *fx_plan_shipped_defaults(const fx_plan *plan)
{
    return fx_plan_is_workflow(plan) ? fx_workflow_defaults : fx_task_runner_defaults;
}

/* Leaves `defaults` alone if there is no such file, which OpenFL takes for an empty one. */
static fx_status load_defaults(fx_plan *plan, fx_node *name, fx_yaml *defaults, fx_error *err)
{
    const fx_defaults_file *shipped =
        fx_defaults_find(fx_plan_shipped_defaults(plan), name->text, plan->release);
    const char *local = fx_plan_resolve(plan, name->text);
    fx_source *source = FX_NEW(&plan->arena, fx_source, 1);
    bool is_local = local && fx_path_is_file(local);
    if (!local || !source ||
        (is_local && !fx_node_append(&plan->arena, &plan->local_defaults, NULL, name)))
        return fx_out_of_memory(err);

    /* Python joins an absolute path to its own folder by dropping the folder. */
    bool uses_local = is_local && (!plan->shipped_defaults_only || name->text[0] == '/');
    if (!uses_local && !shipped)
        return fx_node_append(&plan->arena, &plan->missing_defaults, NULL, name)
                   ? FX_OK
                   : fx_out_of_memory(err);
    if (uses_local) {
        fx_status st = fx_source_read(source, local, &plan->arena, &plan->failed_at, err);
        source->included_at = name->at; /* A finding outlives the source, and must point here. */
        FX_TRY(st);
        FX_TRY(parse_map(plan, source, defaults, err));
    }
    if (!shipped || (uses_local && !plan->shipped_defaults_first))
        return FX_OK;
    *source = (fx_source){.path = shipped->path,
                          .text = shipped->yaml,
                          .size = strlen(shipped->yaml),
                          .included_at = name->at};
    return parse_map(plan, source, defaults, err);
}

/* The merge is shallow, except that `settings` is merged one level further. */
static fx_status merge_section(fx_plan *plan, fx_entry *section, fx_error *err)
{
    fx_node *own = section->value;
    fx_entry *named = fx_node_entry(own, "defaults");
    if (!named || (named->value->kind != FX_NODE_TEXT && named->value->kind != FX_NODE_NULL))
        return FX_OK;
    fx_node *name = named->value;
    /* To the workflow API of 1.9 the key means nothing, so it stays in the plan and its hash. */
    if (plan->release >= FX_1_9 && fx_plan_is_workflow(plan))
        return fx_node_append(&plan->arena, &plan->missing_defaults, NULL, name)
                   ? FX_OK
                   : fx_out_of_memory(err);
    memmove(named, named + 1, (size_t)(own->entries + --own->count - named) * sizeof *named);
    if (name->kind == FX_NODE_NULL)
        return FX_OK;
    fx_yaml file = {0};
    FX_TRY(load_defaults(plan, name, &file, err));
    fx_node *defaults = file.root ? file.root : fx_node_new(&plan->arena, FX_NODE_MAP, own->at);

    fx_node *inherited = fx_node_get(defaults, "settings");
    fx_entry *settings = fx_node_entry(own, "settings");
    if (fx_node_is(inherited, FX_NODE_MAP) && settings->value->kind == FX_NODE_MAP) {
        if (!fx_node_update(&plan->arena, inherited, settings->value))
            return fx_out_of_memory(err);
        inherited->at = settings->value->at;
        settings->value = inherited;
    }
    if (!defaults || !fx_node_update(&plan->arena, defaults, own))
        return fx_out_of_memory(err);
    defaults->at = own->at;
    section->value = defaults;
    return FX_OK;
}

static bool ensure_settings(fx_arena *arena, const fx_entry *section)
{
    fx_entry *settings = fx_node_entry(section->value, "settings");
    if (section->value->kind != FX_NODE_MAP || (settings && !fx_node_is_null(settings->value)))
        return true;
    fx_node *key = fx_node_new_text(arena, "settings", section->key->at);
    fx_node *empty = fx_node_new(arena, FX_NODE_MAP, section->key->at);
    if (key && empty && settings)
        settings->value = empty;
    return key && empty && (settings || fx_node_append(arena, section->value, key, empty));
}

/* The same steps in the same order as OpenFL: where sections share an anchor, the order shows in
 * the plan's hash. */
fx_status fx_plan_parse(fx_plan *plan, const fx_source *source, fx_error *err)
{
    plan->source = source;
    plan->workspace = find_workspace(&plan->arena, source->path);
    if (!plan->workspace)
        return fx_out_of_memory(err);
    /* A model must still open beside an OpenFL that fx does not know. */
    fx_release_origin origin;
    if (fx_release_find(&plan->release, &origin, plan->workspace, &plan->arena, &(fx_error){0}) ==
        FX_ERR_NOMEM)
        return fx_out_of_memory(err);
    FX_TRY(parse_map(plan, source, &plan->yaml, err));
    plan->root = plan->yaml.root;

    for (size_t i = 0; i < plan->root->count; i++)
        if (!ensure_settings(&plan->arena, &plan->root->entries[i]))
            return fx_out_of_memory(err);
    fx_entry **sections = fx_node_sorted_entries(&plan->arena, plan->root);
    if (!sections)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < plan->root->count; i++)
        FX_TRY(merge_section(plan, sections[i], err));
    return FX_OK;
}

fx_status fx_plan_read_source(fx_plan *plan, const char *path, fx_source **source, fx_error *err)
{
    *source = FX_NEW(&plan->arena, fx_source, 1);
    path = fx_plan_file(&plan->arena, path);
    if (!*source || !path)
        return fx_out_of_memory(err);
    fx_status st = fx_source_read(*source, path, &plan->arena, &plan->failed_at, err);
    return fx_fail_at(err, st, plan->failed_at);
}

fx_status fx_plan_load(fx_plan *plan, const char *path, fx_error *err)
{
    fx_source *source;
    FX_TRY(fx_plan_read_source(plan, path, &source, err));
    fx_status st = fx_plan_parse(plan, source, err);
    return fx_fail_at(err, st, plan->failed_at);
}

void fx_plan_release(fx_plan *plan)
{
    fx_arena_release(&plan->arena);
    *plan = (fx_plan){0};
}

bool fx_is_inherited(const fx_node *node)
{
    return node && node->at.source->included_at.source;
}

fx_node *fx_plan_setting(const fx_plan *plan, const char *section, const char *key)
{
    return fx_node_get(fx_node_get(fx_node_get(plan->root, section), "settings"), key);
}

const fx_node *fx_plan_template(const fx_plan *plan, const char *section)
{
    return fx_node_get(fx_node_get(plan->root, section), "template");
}

/* They only run as a pair, so either shows that the other is one too, or a subclass. */
bool fx_plan_has_fx_classes(const fx_plan *plan)
{
    const char *aggregator = fx_node_text(fx_plan_template(plan, "aggregator"));
    const char *collaborator = fx_node_text(fx_plan_template(plan, "collaborator"));
    return (aggregator && fx_streq(aggregator, FX_CLASSES_MODULE ".Aggregator")) ||
           (collaborator && fx_streq(collaborator, FX_CLASSES_MODULE ".Collaborator"));
}

const fx_node *fx_plan_state_setting(const fx_plan *plan, const char *state_name)
{
    const fx_node *path =
        fx_plan_setting(plan, "aggregator", fx_label_printf("%s_state_path", state_name).text);
    return fx_node_text(path) ? path : NULL;
}
