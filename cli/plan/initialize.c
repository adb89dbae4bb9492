/* Keeps a copy of the init file that OpenFL's `plan initialize` is about to replace. */
#include "cli/plan/initialize.h"

#include "cli/output/target.h"
#include "cli/resume/aside.h"
#include "cli/term/term.h"
#include "core/base/path.h"
#include "plans/plan.h"

/* The plan that OpenFL's own options name; NULL if it is only asked for help. */
static const char *plan_named_by(char **argv)
{
    const char *path = FX_PLAN_PATH;
    for (argv++; *argv; argv++) {
        if (fx_word_in(*argv, "-h --help"))
            return NULL;
        if (fx_word_in(*argv, "-p --plan_config") && argv[1])
            path = *++argv;
        else if (fx_starts_with(*argv, "--plan_config="))
            path = *argv + strlen("--plan_config=");
        else if (fx_starts_with(*argv, "-p"))
            path = *argv + strlen("-p");
    }
    return path;
}

static fx_status keep(const char *path, fx_arena *arena, fx_error *err)
{
    const char *copy;
    if (!fx_path_is_file(path))
        return FX_OK;
    if (cli_can_ask() && !cli_agrees_to_replace(path))
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 "answer y to let OpenFL replace it; fx then keeps a copy",
                                 "'%s' already exists, so OpenFL was not run", path);
    fx_status st = cli_copy_aside(path, &copy, arena, err);
    FX_TRY(fx_wrap(err, st, "cannot keep a copy of '%s', so OpenFL was not run", path));
    cli_log(CLI_WARNING, "OpenFL is about to replace '%s'; a copy is kept as '%s'", path, copy);
    return FX_OK;
}

fx_status cli_keep_init_file(char **argv, fx_error *err)
{
    const char *path = plan_named_by(argv);
    if (!path || !fx_path_is_file(path))
        return FX_OK;
    fx_plan plan = {.shipped_defaults_only = true};
    fx_status st = fx_plan_load(&plan, path, err);
    const fx_node *init = st == FX_OK ? fx_plan_state_setting(&plan, "init") : NULL;
    if (init) /* OpenFL takes it from the current folder, wherever the plan is. */
        st = keep(init->text, &plan.arena, err);
    else
        st = fx_wrap(err, st, "cannot tell which init file OpenFL would replace");
    fx_plan_release(&plan);
    return st;
}
