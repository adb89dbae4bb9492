/* Edits of a plan: one value is changed, or the findings that have one right answer are mended. */
#ifndef FX_PLANS_EDIT_EDIT_H
#define FX_PLANS_EDIT_EDIT_H

#include "plans/check/validate.h"
#include "plans/edit/draft.h"
#include "plans/release.h"

/* `key` is as for fx_node_find, and may lead to a place that is not there yet. `value` is YAML. The
 * result is read again, and refused if any other value has changed. */
fx_status fx_draft_set(fx_draft_file *draft, const char *key, const char *value, fx_release release,
                       fx_error *err);

/* `blank` has the release and the ignored rules. The result is validated again, and refused if it
 * has more errors than before. */
fx_status fx_draft_fix(fx_draft_file *draft, const fx_report *blank, size_t *fixed, fx_error *err);

#endif
