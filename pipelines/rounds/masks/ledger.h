/* The record of every mask that a key has used. It only grows. See fx-pbuf(5). */
#ifndef FX_PIPELINES_ROUNDS_MASKS_LEDGER_H
#define FX_PIPELINES_ROUNDS_MASKS_LEDGER_H

#include "core/base/lock.h"
#include "pipelines/rounds/masks/header.h"

#define FX_LEDGER_SUFFIX ".used"

/* As it is stored. */
typedef struct {
    fx_mask_digest context, upload, roster;
    uint64_t trained; /* The model's checksum, or zero if it was the base. */
    uint64_t check;
} fx_ledger_entry;

/* Starts as {0}. Release it even after a failure. */
typedef struct {
    const char *path;
    fx_lock lock;
    fx_buf contents;
    const fx_ledger_entry *entries;
    size_t count;
} fx_ledger;

/* Only with a new key: a ledger that came later could not know what the key has masked. */
fx_status fx_ledger_create(const char *path, const fx_key *key, fx_error *err);

/* Waits for any other user of the key, and keeps others out until it is released. */
fx_status fx_ledger_open(fx_ledger *self, const char *path, const fx_key *key, fx_error *err);
/* The entry whose context starts with these bytes, or NULL. */
const fx_ledger_entry *fx_ledger_find(const fx_ledger *self, const void *context, size_t size);
/* When this succeeds, the entry is on the disk, and the upload may leave. It refuses a mask that
 * has covered another upload, and a model that has gone to another roster. */
fx_status fx_ledger_record(fx_ledger *self, fx_ledger_entry entry, int32_t round, fx_error *err);
/* For a ledger that lacks what the key is known to have done. */
fx_status fx_ledger_refuse_as_behind(const fx_ledger *self, const char *lacking, fx_error *err);
void fx_ledger_release(fx_ledger *self);

#endif
