/* Renames or copies an aggregator's own records of a run. */
#include "cli/resume/aside.h"

#include <glob.h>
#include <sys/stat.h>

#include "cli/input/checkpoint.h"
#include "cli/output/target.h"
#include "core/base/path.h"
#include "core/base/rename.h"

/* Between two writes the aggregator holds no lock, so only its descriptor shows it. */
fx_status cli_check_stopped(cli_session *session, fx_error *err)
{
    const char *path;
    glob_t open_files = {0};
    FX_TRY(cli_find_database(session, &path, err));
    if (!path)
        return FX_OK;
    int found = glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, NULL, &open_files);
    fx_status st = found == GLOB_NOSPACE ? fx_out_of_memory(err) : FX_OK;
    for (size_t i = 0; st == FX_OK && i < open_files.gl_pathc; i++) {
        const char *process = open_files.gl_pathv[i] + strlen("/proc/");
        if (fx_path_same_file(open_files.gl_pathv[i], path))
            st = fx_fail_with_hint(err, FX_ERR_DATA, "stop the aggregator first",
                                   "process %.*s has '%s' open", (int)strcspn(process, "/"),
                                   process, path);
    }
    globfree(&open_files);
    return st;
}

fx_status cli_set_database_aside(cli_session *session, const char **aside, fx_error *err)
{
    static const char *const suffixes[] = {"", "-journal", "-wal"}; /* Each is part of it. */
    fx_rename renames[FX_COUNT(suffixes)];
    fx_arena *arena = &session->arena;
    const char *path;
    *aside = NULL;
    FX_TRY(cli_find_database(session, &path, err));
    if (!path)
        return FX_OK;
    unsigned number = 0;
    do
        *aside = fx_arena_printf(arena, "%s.old-%u", path, ++number);
    while (*aside && fx_path_exists(*aside));

    size_t count = 0, failed;
    for (size_t i = 0; *aside && i < FX_COUNT(suffixes); i++) {
        fx_rename each = {.from = fx_arena_printf(arena, "%s%s", path, suffixes[i]),
                          .to = fx_arena_printf(arena, "%s%s", *aside, suffixes[i]),
                          .folder = fx_path_parent(arena, path)};
        if (!each.from || !each.to || !each.folder)
            return fx_out_of_memory(err);
        if (fx_path_exists(each.from))
            renames[count++] = each;
    }
    fx_status st = *aside ? fx_rename_all(renames, count, &failed, err) : fx_out_of_memory(err);
    return fx_wrap(err, st, "cannot set '%s' aside, so a restart would go on from there", path);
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
fx_status cli_copy_aside(const char *path, const char **copy, fx_arena *arena, fx_error *err)
{
    struct stat info;
    fx_input in = {0};
    if (stat(path, &info) != 0)
        return fx_fail_errno(err, FX_ERR_IO, "cannot read '%s'", path);
    const char *folder = fx_path_parent(arena, path);
    if (folder && fx_streq(fx_path_base(folder), "save")) /* OpenFL exports all of that. */
        folder =
            fx_arena_printf(arena, "%.*slocal_state", (int)(fx_path_base(folder) - folder), folder);
    FX_TRY(folder ? fx_path_make_folder(folder, err) : fx_out_of_memory(err));
    const char *moved = fx_path_join(arena, folder, fx_path_base(path));
    *copy = moved ? name_for_copy(moved, arena) : NULL;
    fx_status st = *copy ? fx_input_open(&in, path, err) : fx_out_of_memory(err);
    if (st == FX_OK)
        st = cli_copy_input(&in, *copy, (fx_outfile_options){.mode = info.st_mode & 0777}, err);
    fx_input_release(&in);
    return st;
}
