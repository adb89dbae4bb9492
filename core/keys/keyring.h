/* The keys that the user has offered. Nothing is read until a key is needed. */
#ifndef FX_CORE_KEYS_KEYRING_H
#define FX_CORE_KEYS_KEYRING_H

#include "core/base/context.h"
#include "core/base/limits.h"
#include "core/keys/key.h"

/* What Argon2 made of a passphrase, under the salt and the costs in `work`. */
typedef struct {
    uint8_t work[24], secret[FX_KEY_SIZE];
} fx_stretched;

/* Kept in locked memory. */
typedef struct {
    char text[FX_MAX_PASSPHRASE + 1];
    size_t stretched_count;
    fx_stretched stretched[32]; /* The most recently used first. Enough for a chain of rounds. */
} fx_passphrase;

typedef fx_status fx_passphrase_prompt(const char *question, fx_passphrase *passphrase,
                                       fx_error *err);

/* Set the sources, leave the rest zero, and release it when done. For one thread at a time,
 * until it is loaded. */
typedef struct {
    /* `files`; without any, `default_file` and then FX_KEY_FILE or FX_KEY. */
    const char *const *files;
    size_t file_count;
    const char *default_file;
    fx_passphrase_prompt *ask; /* Optional. Used if FX_PASSPHRASE is not set. */

    bool loaded;
    size_t count;
    fx_key *keys[FX_MAX_KEYS];
    fx_passphrase *passphrase;
} fx_keyring;

/* True if a key was named by `files` or the environment. */
bool fx_keyring_has_own_source(const fx_keyring *ring);
bool fx_keyring_has_secret_key(const fx_keyring *ring);

/* Reads the keys, once. Having none is no error. */
fx_status fx_keyring_load(fx_keyring *ring, const fx_context *ctx, fx_error *err);
/* A key that the ring has already is not added again. */
fx_status fx_keyring_add_copy(fx_keyring *ring, const fx_key *key, fx_error *err);
/* Adds one key, from a file or from the line of a public key. */
fx_status fx_keyring_add(fx_keyring *ring, const char *source, const fx_context *ctx,
                         fx_error *err);
/* The same, but bare bytes are refused: if they were a public key, anyone could decrypt. */
fx_status fx_keyring_add_recipient(fx_keyring *ring, const char *source, const fx_context *ctx,
                                   fx_error *err);

/* The passphrase that opens files: FX_PASSPHRASE, or with `may_ask` the user's answer; or NULL. */
fx_status fx_keyring_passphrase(fx_keyring *ring, bool may_ask, const char **text, fx_error *err);
/* Sets one to encrypt with: FX_NEW_PASSPHRASE, FX_PASSPHRASE, or two answers that agree. */
fx_status fx_keyring_new_passphrase(fx_keyring *ring, fx_error *err);
/* Takes the passphrase that `from` has at hand, if any, without asking. */
fx_status fx_keyring_copy_passphrase(fx_keyring *ring, fx_keyring *from, fx_error *err);
fx_status fx_passphrase_too_long(fx_error *err);
void fx_keyring_release(fx_keyring *ring);

#endif
