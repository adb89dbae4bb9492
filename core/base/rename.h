/* Renames finished files to their targets, all of them or none. */
#ifndef FX_CORE_BASE_RENAME_H
#define FX_CORE_BASE_RENAME_H

#include "core/base/arena.h"

typedef struct {
    const char *from, *to; /* An entry without `from` is passed over. */
    const char *folder;    /* Of both. */
    bool replace;
    /* For a first entry from which a second try can redo the rest. It reaches the disk before they
     * move, and no target is ever missing: one that cannot be linked to gets no backup. */
    bool leads;
    /* These start as zero. */
    bool was_missing;
    bool moved;         /* `from` is gone, even if the target was rolled back later. */
    const char *backup; /* Another name of the file that `to` was. */
} fx_rename;

/* Renames in order with signals held, and syncs the folders. On failure, `failed` is the index of
 * the entry at fault and every target is as it was, except one that was replaced without a
 * backup. A single entry has none, so it stays in place if only the sync failed. */
fx_status fx_rename_all(fx_rename *renames, size_t count, size_t *failed, fx_error *err);

#endif
