/* New workspaces, from the files in plans/templates, which are built into the program. */
#ifndef FX_PLANS_WORKSPACE_H
#define FX_PLANS_WORKSPACE_H

#include "core/base/error.h"

#define FX_TEMPLATE_NAMES "none zstd quantize encrypted chain kc stc skc eden random-shift"

/* `template` is a position in those names. Writes all the files or none, and never replaces one. */
fx_status fx_workspace_create(const char *folder, size_t template, fx_error *err);

#endif
