/* What is installed in the Python environment that will run OpenFL. Nothing is run or imported. */
#ifndef FX_PLANS_INSTALLED_H
#define FX_PLANS_INSTALLED_H

#include "core/base/arena.h"

typedef struct {
    const char *version;     /* As pip lists it. NULL if the package is not installed. */
    const char *folder;      /* The site-packages that holds it. */
    const char *environment; /* The root, which holds bin/. NULL if there is none. */
} fx_installed;

/* The environment is the first of these that holds OpenFL: the virtual one that this program sits
 * in, the active one, and that of each fx on PATH. If none does, it is the first virtual one.
 * `package` is spelt as in a wheel's name, such as "fx_pipelines". Strings live in the arena. */
fx_status fx_installed_find(fx_installed *found, const char *package, fx_arena *arena,
                            fx_error *err);

#endif
