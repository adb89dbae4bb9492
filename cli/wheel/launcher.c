/* The wheel's bin/fx-pipelines. It loads the program from the Python package, where auditwheel
 * keeps its libraries. A script would have to start Python first, and would pass on its ignored
 * signals. */
#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_UNFINISHED = 3 };

/* From the folder of scripts to the package, in sysconfig's schemes and under `pip --target`. The
 * file's name has the version, so another Python's copy under the same prefix serves as well. */
static const char way_to_program[] = "/../{lib*/*/*-packages/,}fx_pipelines/" FX_PROGRAM_LIBRARY;

static bool find_program(const char *self, glob_t *found)
{
    char pattern[(size_t)2 * PATH_MAX + sizeof way_to_program], *end = pattern;
    for (const char *name = strrchr(self, '/'); self < name; self++) {
        if (strchr("\\*?[]{},", *self))
            *end++ = '\\';
        *end++ = *self;
    }
    memcpy(end, way_to_program, sizeof way_to_program);
    return glob(pattern, GLOB_BRACE, NULL, found) == 0;
}

static int fail(const char *cause)
{
    fprintf(stderr, "fx-pipelines: error: cannot start: %s\n", cause);
    fputs("  help: install the wheel again, and run this file where pip puts it, or a link to it\n",
          stderr);
    return EXIT_UNFINISHED;
}

int main(int argc, char **argv)
{
    char self[PATH_MAX];
    glob_t found;
    if (!realpath("/proc/self/exe", self))
        return fail("/proc is not mounted");
    if (!find_program(self, &found))
        return fail("its environment has no fx_pipelines/" FX_PROGRAM_LIBRARY);

    void *program = dlopen(found.gl_pathv[0], RTLD_LAZY);
    globfree(&found);
    void *address = program ? dlsym(program, "main") : NULL;
    if (!address)
        return fail(dlerror());

    int (*run)(int, char **);
    memcpy(&run, &address, sizeof run);
    return run(argc, argv);
}
