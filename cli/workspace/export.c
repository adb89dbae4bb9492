/* Keeps the server's files out of what OpenFL packs for the sites. */
#include "cli/workspace/export.h"

#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/base/path.h"
#include "core/base/temporary.h"
#include "plans/plan.h"

/* `init` is the init file's path from the workspace, or empty if save/ does not hold it. */
typedef fx_status guard_fn(const char *init, fx_arena *arena, fx_error *err);

static fx_status add_link(const char *home, const char *name, fx_arena *arena, fx_error *err)
{
    const char *target = fx_path_join(arena, home, name), *folder = fx_path_parent(arena, name);
    FX_TRY(target && folder ? fx_path_make_folder(folder, err) : fx_out_of_memory(err));
    return symlink(target, name) == 0 ? FX_OK
                                      : fx_fail_errno(err, FX_ERR_IO, "cannot link '%s'", target);
}

static fx_status enter_copy(const char *init, fx_arena *arena, fx_error *err)
{
    static const char *const packed[] = {"plan", "src", "requirements.txt", ".workspace"};
    char home[PATH_MAX];
    char *top = fx_arena_printf(arena, "%s/fx-export.XXXXXX", fx_temporary_folder());
    if (!top || !getcwd(home, sizeof home) || !mkdtemp(top))
        return fx_fail_errno(err, FX_ERR_IO, "cannot make a folder in '%s'", fx_temporary_folder());
    /* OpenFL names the archive after the folder. */
    const char *copy = fx_path_join(arena, top, fx_path_base(home));
    const char *archive = fx_arena_printf(arena, "%s.zip", fx_path_base(home));
    FX_TRY(copy && archive ? fx_path_make_folder(copy, err) : fx_out_of_memory(err));
    if (chdir(copy) != 0)
        return fx_fail_errno(err, FX_ERR_IO, "cannot enter '%s'", copy);
    FX_TRY(fx_path_make_folder("save", err));
    for (size_t i = 0; i < FX_COUNT(packed); i++)
        FX_TRY(add_link(home, packed[i], arena, err));
    FX_TRY(add_link(home, archive, arena, err));
    return init[0] ? add_link(home, init, arena, err) : FX_OK;
}

static fx_status refuse_others(const char *init, fx_arena *arena, fx_error *err)
{
    (void)arena;
    glob_t found = {0};
    fx_line others = {""};
    int result = glob("save/*", GLOB_PERIOD, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (!fx_word_in(found.gl_pathv[i], "save/. save/..") && !fx_streq(found.gl_pathv[i], init))
            fx_line_add(&others, ", ", "%s", found.gl_pathv[i]);
    globfree(&found);
    if (others.text[0])
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 "move all but the init file out of save/, such as to local_state/",
                                 "every site would find in the image %s", others.text);
    return result == GLOB_NOSPACE ? fx_out_of_memory(err) : FX_OK;
}

static fx_status guard(char **argv, guard_fn *protect, fx_error *err)
{
    for (; *argv; argv++)
        if (fx_word_in(*argv, "-h --help"))
            return FX_OK;
    if (!fx_path_is_file(FX_PLAN_PATH) || !fx_path_is_folder("save"))
        return FX_OK;
    fx_plan plan = {.shipped_defaults_only = true};
    fx_status st = fx_plan_load(&plan, FX_PLAN_PATH, err);
    st = fx_wrap(err, st, "cannot tell which file of save/ is the init file");
    if (st == FX_OK) {
        const fx_node *setting = fx_plan_state_setting(&plan, "init");
        const char *path = setting ? setting->text : "", *init = path;
        while (*init && !(fx_starts_with(init, "save/") && fx_path_same_file(init, path)))
            init++;
        st = protect(init, &plan.arena, err);
    }
    fx_plan_release(&plan);
    return st;
}

fx_status cli_enter_export(char **argv, fx_error *err)
{
    return guard(argv, enter_copy, err);
}

fx_status cli_check_image(char **argv, fx_error *err)
{
    return guard(argv, refuse_others, err);
}
