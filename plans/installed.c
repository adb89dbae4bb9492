/* Finds packages by the records that pip leaves beside them. */
#include "plans/installed.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "core/base/path.h"
#include "core/base/text.h"

/* Returned by value. One that is too long is empty, and so names nothing. */
typedef struct {
    char text[PATH_MAX];
} pathname;

typedef struct {
    pathname environment, folder;
    fx_label python; /* Such as "python3.11". */
    fx_label version;
} place;

static pathname joined(const char *folder, const char *name)
{
    pathname path = {""};
    if (folder[0] && snprintf(path.text, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX)
        path.text[0] = '\0';
    return path;
}

static pathname resolved(const char *name)
{
    pathname path;
    if (!realpath(name, path.text))
        path.text[0] = '\0';
    return path;
}

static pathname parent(pathname path)
{
    char *slash = strrchr(path.text, '/');
    *(slash ? slash : path.text) = '\0';
    return path;
}

static pathname environment_of(const char *program)
{
    return parent(parent(resolved(program)));
}

/* A record is named PACKAGE-VERSION.dist-info, or .egg-info by Debian. */
static bool folder_holds(const char *folder, const char *package, place *found)
{
    DIR *entries = opendir(folder);
    if (!entries)
        return false;
    size_t length = strlen(package);
    bool holds = false;
    for (const struct dirent *entry; !holds && (entry = readdir(entries));) {
        const char *name = entry->d_name, *extension = fx_path_extension(name);
        holds = fx_word_in(extension, ".dist-info .egg-info") &&
                strncasecmp(name, package, length) == 0 && name[length] == '-';
        if (holds) {
            const char *version = name + length + 1;
            found->version = fx_label_printf("%.*s", (int)(extension - version), version);
            snprintf(found->folder.text, PATH_MAX, "%s", folder);
        }
    }
    closedir(entries);
    return holds;
}

static bool python_holds(const char *root, const char *python, const char *package, place *found)
{
    pathname library = joined(joined(root, "lib").text, python);
    return folder_holds(joined(library.text, "site-packages").text, package, found) ||
           folder_holds(joined(library.text, "dist-packages").text, package, found);
}

static bool root_holds(const char *root, const char *package, place *found)
{
    DIR *entries = opendir(joined(root, "lib").text);
    if (!entries)
        return false;
    bool holds = false;
    for (const struct dirent *entry; !holds && (entry = readdir(entries));) {
        holds = fx_starts_with(entry->d_name, "python3") &&
                python_holds(root, entry->d_name, package, found);
        if (holds)
            found->python = fx_label_printf("%s", entry->d_name);
    }
    closedir(entries);
    return holds;
}

static bool is_virtual(const char *root)
{
    return fx_path_exists(joined(root, "pyvenv.cfg").text) ||
           fx_path_exists(joined(root, "conda-meta").text);
}

static bool sees_the_system(const char *root)
{
    FILE *settings = fopen(joined(root, "pyvenv.cfg").text, "re");
    if (!settings)
        return !is_virtual(root);
    bool sees = false;
    for (fx_line line; !sees && fgets(line.text, sizeof line.text, settings);)
        sees = fx_starts_with(line.text, "include-system-site-packages = true");
    fclose(settings);
    return sees;
}

/* The user's own packages and the system's, for the same Python and in its order. */
static bool system_holds(const char *package, place *found)
{
    const char *home = fx_environment("HOME"), *python = found->python.text;
    pathname base = environment_of(joined(found->environment.text, "bin/python3").text);
    const char *system = base.text[0] ? base.text : "/usr";
    return python_holds(joined(home ? home : "", ".local").text, python, package, found) ||
           python_holds(joined(system, "local").text, python, package, found) ||
           python_holds(system, python, package, found) ||
           python_holds(system, "python3", package, found);
}

/* Takes `root` if it holds OpenFL, or for want of a better one. */
static bool offer(pathname root, place *found)
{
    bool has_openfl = root_holds(root.text, "openfl", found);
    if (has_openfl || (!found->environment.text[0] && is_virtual(root.text)))
        found->environment = root;
    return has_openfl;
}

static void find_environment(place *found)
{
    pathname own = parent(resolved("/proc/self/exe"));
    while (own.text[0] && !is_virtual(own.text))
        own = parent(own);
    const char *active = fx_environment("VIRTUAL_ENV");
    if (offer(own, found) || (active && offer(resolved(active), found)))
        return;
    for (const char *folders = fx_environment("PATH"); folders && *folders;) {
        pathname program;
        int length = (int)strcspn(folders, ":");
        bool fits = snprintf(program.text, PATH_MAX, "%.*s/fx", length, folders) < PATH_MAX;
        if (fits && offer(environment_of(program.text), found))
            return;
        folders += length + (folders[length] == ':');
    }
}

fx_status fx_installed_find(fx_installed *found, const char *package, fx_arena *arena,
                            fx_error *err)
{
    *found = (fx_installed){0};
    place where = {0};
    find_environment(&where);
    const char *root = where.environment.text;
    if (!root[0])
        return FX_OK;
    found->environment = fx_arena_strdup(arena, root);
    if (!found->environment)
        return fx_out_of_memory(err);
    if (!root_holds(root, package, &where) &&
        !(where.python.text[0] && sees_the_system(root) && system_holds(package, &where)))
        return FX_OK;
    found->version = fx_arena_strdup(arena, where.version.text);
    found->folder = fx_arena_strdup(arena, where.folder.text);
    return found->version && found->folder ? FX_OK : fx_out_of_memory(err);
}
