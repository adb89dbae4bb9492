/* A YAML file while it is edited. Every byte that no edit touches stays as it was. */
#ifndef FX_PLANS_EDIT_DRAFT_H
#define FX_PLANS_EDIT_DRAFT_H

#include "core/base/lock.h"
#include "plans/yaml/read.h"

/* Starts as {0}. Do not move it. */
typedef struct {
    fx_arena arena;
    const char *path;
    fx_lock lock;
    fx_buf original, bytes; /* As on disk, with any byte order mark and carriage returns. */
    const fx_source *before, *source;
    fx_yaml yaml; /* Of `source`, without a plan's defaults. */
} fx_draft_file;

/* `path` is a plan or a workspace, and must outlive the draft. Waits until any other draft of that
 * file is committed or released. */
fx_status fx_draft_open(fx_draft_file *draft, const char *path, fx_error *err);
void fx_draft_release(fx_draft_file *draft);

/* Replaces bytes of the source's text. Until the draft is read again, the places before `start`
 * hold. */
fx_status fx_draft_replace(fx_draft_file *draft, size_t start, size_t end, const char *text,
                           fx_error *err);
fx_status fx_draft_reread(fx_draft_file *draft, fx_error *err);

static inline bool fx_draft_changed(const fx_draft_file *draft)
{
    return !fx_span_equal(fx_buf_span(&draft->original), fx_buf_span(&draft->bytes));
}

/* Refuses a file that is read-only, or that another program has changed meanwhile. */
fx_status fx_draft_check_file(const fx_draft_file *draft, fx_error *err);
/* Replaces the file, if it passes that check. The next draft may begin at once. */
fx_status fx_draft_commit(const fx_draft_file *draft, fx_error *err);

#endif
