/* Changes one value of a plan. */
#ifndef FX_PLANS_EDIT_SET_H
#define FX_PLANS_EDIT_SET_H

#include "plans/edit/draft.h"
#include "plans/release.h"

/* `key` is as for fx_node_find, and may lead to a place that is not there yet. `value` is YAML. The
 * result is read again, and refused if any other value has changed. */
fx_status fx_draft_set(fx_draft_file *draft, const char *key, const char *value, fx_release release,
                       fx_error *err);

#endif
