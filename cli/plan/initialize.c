/* Keeps a copy of the init file that OpenFL's `plan initialize` is about to replace. */
#include "cli/plan/initialize.h"

#include <sys/stat.h>

#include "cli/output/target.h"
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

/* The first of init.old-1.pbuf, init.old-2.pbuf and so on that is free. */
static const char *name_for_copy(const char *path, fx_arena *arena)
{
    const char *extension = fx_path_extension(path), *name;
    int stem = (int)(strlen(path) - strlen(extension));
    unsigned number = 0;
    struct stat info;
    do
        name = fx_arena_printf(arena, "%.*s.old-%u%s", stem, path, ++number, extension);
    while (name && lstat(name, &info) == 0);
    return name;
}

/* A link would not do, since OpenFL writes in place. */
static fx_status copy_file(const char *from, const char *to, mode_t mode, fx_error *err)
{
    fx_input in = {0};
    fx_status st = fx_input_open(&in, from, err);
    if (st == FX_OK)
        st = cli_copy_input(&in, to, (fx_outfile_options){.mode = mode}, err);
    fx_input_release(&in);
    return fx_wrap(err, st, "cannot keep a copy of '%s', so OpenFL was not run", from);
}

static fx_status keep(const char *path, fx_arena *arena, fx_error *err)
{
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode))
        return FX_OK;
    const char *copy = name_for_copy(path, arena);
    if (!copy)
        return fx_out_of_memory(err);
    if (cli_can_ask() && !cli_agrees_to_replace(path))
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 "answer y to let OpenFL replace it; fx then keeps a copy",
                                 "'%s' already exists, so OpenFL was not run", path);
    FX_TRY(copy_file(path, copy, info.st_mode & 0777, err));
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
