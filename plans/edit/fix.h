/* Mends the findings that have one right answer. */
#ifndef FX_PLANS_EDIT_FIX_H
#define FX_PLANS_EDIT_FIX_H

#include "plans/check/validate.h"
#include "plans/edit/draft.h"

/* `blank` has the release and the ignored rules. The result is validated again, and refused if it
 * has more errors than before. */
fx_status fx_draft_fix(fx_draft_file *draft, const fx_report *blank, size_t *fixed, fx_error *err);

#endif
