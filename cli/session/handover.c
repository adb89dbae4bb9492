/* Finds and runs OpenFL's fx. */
#include "cli/session/handover.h"

#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "cli/term/term.h"
#include "core/base/input.h"
#include "core/base/path.h"
#include "plans/installed.h"
#include "plans/workspace.h"

/* The next fx may be another copy of this one, or a script around it. So each tells the next how
 * far along PATH the search for this very command line has come. */
#define SEARCH_STATE "FX_HANDOVER"

enum { MOST_MODULE_BYTES = 1 << 20 };

/* A path within the installed OpenFL's site-packages. NULL if fx sees none. */
static const char *installed_path(fx_arena *arena, const char *name)
{
    fx_installed openfl;
    if (fx_installed_find(&openfl, "openfl", arena, &(fx_error){0}) != FX_OK || !openfl.version)
        return NULL;
    return fx_path_join(arena, openfl.folder, name);
}

/* Click names a command in its decorator, or else after the function below that. */
static bool declares(const char *python, const char *group, const char *verb)
{
    fx_label decorator = fx_label_printf("\n@%s.command(", group);
    for (const char *at = python; (at = strstr(at, decorator.text));) {
        if (!verb)
            return true;
        at += strlen(decorator.text);
        const char *function = *at == ')' ? strstr(at, "\ndef ") : NULL;
        if (function ? fx_starts_with(function, fx_label_printf("\ndef %s(", verb).text)
                     : fx_starts_with(at, fx_label_printf("name=\"%s\"", verb).text))
            return true;
    }
    return false;
}

/* OpenFL makes a group of commands from each module of openfl.interface. */
static bool is_installed_command(const char *group, const char *verb)
{
    fx_arena arena = {0};
    fx_buf python = {0};
    const char *path =
        installed_path(&arena, fx_label_printf("openfl/interface/%s.py", group).text);
    bool is_installed = path &&
                        fx_read_file(path, MOST_MODULE_BYTES, &python, &(fx_error){0}) == FX_OK &&
                        declares(fx_buf_text(&python), group, verb);
    fx_buf_release(&python);
    fx_arena_release(&arena);
    return is_installed;
}

/* These count even where fx cannot see into OpenFL: behind a shim, or before it is installed. */
static bool is_known_command(const char *group, const char *verb)
{
    if (fx_word_in(group, "aggregator collaborator director envoy experimental pki tutorial"))
        return true;
    if (verb && fx_streq(group, "plan"))
        return fx_word_in(verb, "initialize remove save show switch");
    return verb && fx_streq(group, "workspace") &&
           fx_word_in(verb, "certify dockerize export graminize import");
}

bool cli_openfl_has(const char *group, const char *verb)
{
    return is_known_command(group, verb) || is_installed_command(group, verb);
}

bool cli_template_belongs_to_openfl(const char *name)
{
    fx_arena arena = {0};
    const char *templates = installed_path(&arena, "openfl-workspace");
    bool belongs;
    if (templates && fx_path_is_folder(templates)) {
        const char *plan = fx_arena_printf(&arena, "%s/%s/plan", templates, name);
        belongs = plan && fx_path_is_folder(plan);
    } else {
        fx_suggestion own = {.word = name};
        for (size_t i = 0; fx_template_name(i); i++)
            fx_suggest(&own, fx_template_name(i));
        belongs = !own.best;
    }
    fx_arena_release(&arena);
    return belongs;
}

static fx_label mark_of(char **argv)
{
    uint64_t hash = 0;
    for (argv++; *argv; argv++)
        hash = XXH3_64bits_withSeed(*argv, strlen(*argv), hash);
    return fx_label_printf("%016" PRIx64 ":", hash);
}

static bool is_another_program(const char *path)
{
    struct stat self, other;
    if (stat(path, &other) != 0 || !S_ISREG(other.st_mode) || access(path, X_OK) != 0)
        return false;
    return stat("/proc/self/exe", &self) != 0 || !fx_same_file(&self, &other);
}

static fx_status run_next(const char *folders, char **argv, const char *what,
                          cli_prepare_fn *prepare, fx_error *err)
{
    const char *state = getenv(SEARCH_STATE);
    fx_label mark = mark_of(argv);
    long searched =
        state && fx_starts_with(state, mark.text) ? strtol(state + strlen(mark.text), NULL, 10) : 0;

    for (long position = 1; *folders; position++) {
        char path[PATH_MAX];
        int length = (int)strcspn(folders, ":");
        bool fits = snprintf(path, sizeof path, "%.*s/fx", length, folders) < PATH_MAX;
        folders += length + (folders[length] == ':');
        if (position <= searched || length == 0 || !fits || !is_another_program(path))
            continue;
        if (prepare && searched == 0)
            FX_TRY(prepare(argv, err));
        if (setenv(SEARCH_STATE, fx_label_printf("%s%ld", mark.text, position).text, 1) != 0)
            return fx_out_of_memory(err);
        char *own_name = argv[0];
        argv[0] = path;
        signal(SIGXFSZ, SIG_DFL);
        execv(path, argv);
        argv[0] = own_name;
        return fx_fail_errno(err, FX_ERR_IO, "%s is OpenFL's, and '%s' cannot be run", what, path);
    }
    return fx_fail_with_hint(err, FX_ERR_USAGE,
                             "install OpenFL, or activate its environment; this fx then hands over",
                             "%s is OpenFL's, and OpenFL's fx is not on PATH", what);
}

fx_status cli_hand_over(char **argv, const char *what, cli_prepare_fn *prepare, fx_error *err)
{
    fx_arena arena = {0};
    fx_installed openfl;
    fx_status st = fx_installed_find(&openfl, "openfl", &arena, err);
    if (st == FX_OK) {
        const char *path = fx_environment("PATH");
        const char *folders =
            fx_arena_printf(&arena, "%s%s:%s", openfl.version ? openfl.environment : "",
                            openfl.version ? "/bin" : "", path ? path : "");
        st = folders ? run_next(folders, argv, what, prepare, err) : fx_out_of_memory(err);
    }
    fx_arena_release(&arena);
    return st;
}
