/* Fixes are made from the last place to the first, so that none moves another's. */
#include "plans/edit/edit.h"

#include <stdlib.h>

static int by_falling_place(const void *left, const void *right)
{
    const fx_replacement *a = left, *b = right;
    return (a->offset < b->offset) - (a->offset > b->offset);
}

static fx_status apply(fx_draft_file *draft, const fx_report *report, size_t *fixed, fx_error *err)
{
    fx_replacement *all =
        FX_NEW(&draft->arena, fx_replacement, report->count * FX_MOST_REPLACEMENTS);
    size_t count = 0;
    if (!all)
        return fx_out_of_memory(err);
    for (const fx_finding *f = report->findings; f < report->findings + report->count; f++) {
        *fixed += f->fix.count > 0;
        for (size_t i = 0; i < f->fix.count; i++)
            all[count++] = f->fix.replacements[i];
    }
    if (!count)
        return FX_OK;
    qsort(all, count, sizeof *all, by_falling_place);

    /* One splice from the first place to the last would lose any uneven line ends between them. */
    for (size_t i = 0; i < count; i++)
        if (!i || all[i].offset != all[i - 1].offset)
            FX_TRY(fx_draft_replace(draft, all[i].offset, all[i].offset + all[i].at.length,
                                    all[i].text, err));
    return fx_draft_reread(draft, err);
}

fx_status fx_draft_fix(fx_draft_file *draft, const fx_report *blank, size_t *fixed, fx_error *err)
{
    /* A class's new name can bring its settings' to light. */
    enum { MOST_PASSES = 4 };
    size_t errors = SIZE_MAX, before = SIZE_MAX;
    *fixed = 0;
    for (int pass = 0; *fixed != before; pass++) {
        fx_report report = *blank;
        before = *fixed;
        fx_status st = fx_validate_source(&report, draft->source, err);
        size_t now = fx_report_count(&report, FX_ERROR);
        if (st == FX_OK && now > errors)
            st = fx_fail_with_hint(err, FX_ERR_DATA, "edit the plan by hand",
                                   "mending '%s' would give it more errors", draft->source->path);
        if (st == FX_OK && pass < MOST_PASSES)
            st = apply(draft, &report, fixed, err);
        errors = now;
        fx_report_release(&report);
        FX_TRY(st);
    }
    return FX_OK;
}
