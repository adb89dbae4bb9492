/* Renames finished files to their targets, all of them or none. */
#ifndef FX_CORE_BASE_RENAME_H
#define FX_CORE_BASE_RENAME_H

#include "core/base/arena.h"

typedef struct {
    const char *from, *to; /* An entry without `from` is passed over. */
    const char *folder;    /* Of both. */
    bool replace;
    /* These start as zero. */
    bool moved;         /* `from` is gone, even if the target was rolled back later. */
    const char *backup; /* Another name of the file that `to` was. */
} fx_rename;

/* Renames in order with signals held, and syncs the folders. On failure, `failed` is the index of
 * the entry at fault and every target is as it was, with one exception: a single entry has no
 * backup, so with `replace` it stays in place if only the sync failed. */
fx_status fx_rename_all(fx_rename *renames, size_t count, size_t *failed, fx_error *err);

#endif
