/* Finds and runs OpenFL's fx. */
#include "cli/handover.h"

#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "core/base/text.h"

/* The next fx may be another copy of this one, or a script around it. So each tells the next how
 * far along PATH the search for this very command line has come. */
#define SEARCH_STATE "FX_HANDOVER"

bool cli_belongs_to_openfl(const char *group, const char *verb)
{
    if (fx_word_in(group, "aggregator collaborator director envoy experimental pki tutorial"))
        return true;
    if (verb && fx_streq(group, "plan"))
        return fx_word_in(verb, "initialize remove save switch");
    return verb && fx_streq(group, "workspace") &&
           fx_word_in(verb, "certify dockerize export import");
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
    return stat("/proc/self/exe", &self) != 0 || self.st_dev != other.st_dev ||
           self.st_ino != other.st_ino;
}

fx_status cli_hand_over(char **argv, const char *what, cli_prepare_fn *prepare, fx_error *err)
{
    const char *folders = getenv("PATH"), *state = getenv(SEARCH_STATE);
    fx_label mark = mark_of(argv);
    long searched =
        state && fx_starts_with(state, mark.text) ? strtol(state + strlen(mark.text), NULL, 10) : 0;

    for (long position = 1; folders && *folders; position++) {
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
