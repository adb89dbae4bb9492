/* Takes file names apart and puts them together. */
#include "core/base/path.h"

#include <errno.h>
#include <sys/stat.h>

#include "core/base/text.h"

const char *fx_path_base(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *fx_path_extension(const char *path)
{
    const char *base = fx_path_base(path), *dot = strrchr(base, '.');
    return dot && dot != base ? dot : "";
}

const char *fx_path_parent(fx_arena *arena, const char *path)
{
    const char *base = fx_path_base(path);
    if (fx_streq(base, "."))
        return fx_arena_printf(arena, "%s.", path);
    if (fx_streq(base, ".."))
        return fx_arena_printf(arena, "%s/..", path);
    size_t length = (size_t)(base - path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    return length ? fx_arena_copy(arena, path, length) : ".";
}

const char *fx_path_join(fx_arena *arena, const char *folder, const char *name)
{
    if (name[0] == '/' || fx_streq(folder, "."))
        return fx_arena_strdup(arena, name);
    return fx_arena_printf(arena, "%s%s%s", folder, fx_ends_with(folder, "/") ? "" : "/", name);
}

static mode_t mode_of(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 ? info.st_mode : 0;
}

bool fx_path_exists(const char *path)
{
    return mode_of(path) != 0;
}

bool fx_path_is_file(const char *path)
{
    return S_ISREG(mode_of(path));
}

bool fx_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

bool fx_path_same_file(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && fx_same_file(&first, &second);
}

/* Unlike fx_path_parent, it spells "a/./b" and "a/b" alike. */
static const char *folder_of(fx_arena *arena, const char *path)
{
    size_t length = (size_t)(fx_path_base(path) - path);
    while (length > 1 && (path[length - 1] == '/' || fx_starts_with(path + length - 2, "/./")))
        length--;
    return length ? fx_arena_copy(arena, path, length) : ".";
}

bool fx_path_same_place(fx_arena *arena, const char *a, const char *b)
{
    for (; a && b; a = folder_of(arena, a), b = folder_of(arena, b)) {
        if (fx_streq(a, b) || fx_path_same_file(a, b))
            return true;
        if (!fx_streq(fx_path_base(a), fx_path_base(b)))
            break;
    }
    return false;
}

bool fx_path_is_folder(const char *path)
{
    return S_ISDIR(mode_of(path));
}

fx_status fx_path_make_folder(const char *path, fx_error *err)
{
    if (fx_path_is_folder(path))
        return FX_OK;
    fx_arena arena = {0};
    const char *parent = fx_path_parent(&arena, path);
    fx_status st = parent ? FX_OK : fx_out_of_memory(err);
    if (parent && strlen(parent) < strlen(path))
        st = fx_path_make_folder(parent, err);
    fx_arena_release(&arena);
    if (st == FX_OK && mkdir(path, 0777) != 0 && !(errno == EEXIST && fx_path_is_folder(path)))
        return fx_fail_errno(err, FX_ERR_IO, "cannot create the folder '%s'", path);
    return st;
}
