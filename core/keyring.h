/* The keys that the user has offered. Nothing is read until a key is needed. */
#ifndef FX_CORE_KEYRING_H
#define FX_CORE_KEYRING_H

#include "core/context.h"
#include "core/key.h"
#include "core/limits.h"

/* Set the sources, leave the rest zero, and release it when done. For one thread at a time,
 * until it is loaded. */
typedef struct {
    /* The first of these to be set is used: `files`, FX_KEY_FILE, FX_KEY, `default_file`. */
    const char *const *files;
    size_t file_count;
    const char *default_file;

    bool loaded;
    size_t count;
    fx_key *keys[FX_MAX_KEYS];
} fx_keyring;

/* True if a key was named by `files` or the environment. */
bool fx_keyring_has_own_source(const fx_keyring *ring);

/* Reads the keys, once. Having none is no error. */
fx_status fx_keyring_load(fx_keyring *ring, const fx_context *ctx, fx_error *err);
/* Adds one key, from a file or from the line of a public key. */
fx_status fx_keyring_add(fx_keyring *ring, const char *source, const fx_context *ctx,
                         fx_error *err);
void fx_keyring_release(fx_keyring *ring);

#endif
