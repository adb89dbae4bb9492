/* Finds the workspaces below some folders. */
#ifndef FX_PLANS_SEARCH_H
#define FX_PLANS_SEARCH_H

#include "core/base/arena.h"

/* Starts as {0}, and lives in the arena. */
typedef struct {
    const char **paths;
    size_t count;
} fx_found_plans;

/* Adds the plan of each workspace at or below `folder`, in order of name, unless it is there
 * already. Hidden folders, links and installed packages are passed over. Finding none is an error.
 */
fx_status fx_search_for_plans(fx_found_plans *found, const char *folder, fx_arena *arena,
                              fx_error *err);

#endif
