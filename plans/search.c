/* Walks a tree of folders, looking for FX_PLAN_PATH in each. */
#include "plans/search.h"

#include <dirent.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "core/base/path.h"
#include "core/base/text.h"
#include "plans/plan.h"

typedef struct {
    fx_found_plans *found;
    fx_arena *arena;
    bool met_one;
} search;

/* An installed OpenFL holds its templates, which are not the user's workspaces. */
static int may_hold_workspaces(const struct dirent *entry)
{
    const char *name = entry->d_name;
    return (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN) && name[0] != '.' &&
           !fx_streq(name, "site-packages") && !fx_streq(name, "dist-packages") &&
           !fx_streq(name, "node_modules");
}

static int by_name(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static fx_status add_plan(search *s, const char *path, fx_error *err)
{
    fx_found_plans *found = s->found;
    s->met_one = true;
    for (size_t i = 0; i < found->count; i++)
        if (fx_streq(found->paths[i], path))
            return FX_OK;
    const char **paths = fx_arena_grow(s->arena, found->paths, found->count, sizeof *paths);
    if (!paths)
        return fx_out_of_memory(err);
    paths[found->count++] = path;
    found->paths = paths;
    return FX_OK;
}

/* The longest path that the system takes bounds the depth. */
static fx_status visit(search *s, const char *folder, fx_error *err)
{
    struct stat info;
    const char *plan = fx_path_join(s->arena, folder, FX_PLAN_PATH);
    if (!plan)
        return fx_out_of_memory(err);
    if (lstat(plan, &info) == 0) /* A broken link is a plan that cannot be read. */
        FX_TRY(add_plan(s, plan, err));

    struct dirent **entries;
    int count = scandir(folder, &entries, may_hold_workspaces, by_name);
    if (count < 0)
        return fx_fail_errno(err, FX_ERR_IO, "cannot search '%s'", folder);
    fx_status st = FX_OK;
    for (int i = 0; st == FX_OK && i < count; i++) {
        const char *child = fx_path_join(s->arena, folder, entries[i]->d_name);
        if (!child)
            st = fx_out_of_memory(err);
        else if (entries[i]->d_type == DT_DIR || (!lstat(child, &info) && S_ISDIR(info.st_mode)))
            st = visit(s, child, err);
    }
    while (count)
        free(entries[--count]);
    free(entries);
    return st;
}

fx_status fx_search_for_plans(fx_found_plans *found, const char *folder, fx_arena *arena,
                              fx_error *err)
{
    search s = {.found = found, .arena = arena};
    if (!fx_path_is_folder(folder))
        return fx_fail_with_hint(err, FX_ERR_DATA, "name a folder that holds workspaces",
                                 "'%s' is not a folder", folder);
    while (folder[0] == '.' && folder[1] == '/' && folder[2] && folder[2] != '/')
        folder += 2;
    FX_TRY(visit(&s, fx_streq(folder, "./") ? "." : folder, err));
    if (!s.met_one)
        return fx_fail_with_hint(err, FX_ERR_DATA, "name a folder that holds workspaces",
                                 "there is no " FX_PLAN_PATH " in or below '%s'", folder);
    return FX_OK;
}
