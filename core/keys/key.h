/* Keys. However one is written down, it is held in locked memory from the moment it is read. */
#ifndef FX_CORE_KEYS_KEY_H
#define FX_CORE_KEYS_KEY_H

#include "core/base/context.h"
#include "core/keys/id.h"

#define FX_SECRET_PREFIX "fx-secret-"
#define FX_PUBLIC_PREFIX "fx-public-x25519:"

typedef enum {
    FX_KEY_SHARED,  /* Encrypts and decrypts. */
    FX_KEY_PRIVATE, /* The secret half of an X25519 pair. */
    FX_KEY_PUBLIC,  /* Only encrypts. */
    FX_KEY_SIGNING, /* The secret half of an Ed25519 pair. */
    FX_KEY_SIGNER   /* Its public half, which checks signatures. */
} fx_key_kind;

/* With its article. */
const char *fx_key_kind_name(fx_key_kind kind);

typedef struct {
    fx_key_kind kind;
    bool bare;                  /* It was just 32 bytes, and is taken to be shared. */
    uint8_t id[FX_KEY_ID_SIZE]; /* Not secret. The halves of a pair share it. */
    uint8_t secret[FX_KEY_SIZE];
    uint8_t public_key[FX_KEY_SIZE];
} fx_key;

/* Call before anything else in libsodium. */
fx_status fx_crypto_start(fx_error *err);

fx_status fx_key_generate(fx_key **key, fx_key_kind kind, fx_error *err);
/* Takes fx's own line, minisign's public key, 32 raw bytes, hex or base64. An error never quotes
 * the text. */
fx_status fx_key_parse(fx_key **key, fx_span text, fx_error *err);
/* Warns if the key is secret and other users may read its file. */
fx_status fx_key_load(fx_key **key, const char *path, const fx_context *ctx, fx_error *err);
/* Writes the key, or as FX_KEY_PUBLIC or FX_KEY_SIGNER its public half. Never replaces a file. */
fx_status fx_key_save(const fx_key *key, fx_key_kind as, const char *path, fx_error *err);
void fx_key_free(fx_key *key);

/* The line that a public key file holds. */
fx_label fx_key_public_line(const fx_key *key);
/* True if `text` is such a line, and so not the name of a file. */
bool fx_key_is_public_line(const char *text);
/* True if `text` is a secret key, given where a file's name belongs. */
bool fx_key_looks_secret(const char *text);

/* A key for one purpose, derived from a secret with keyed BLAKE2b. */
void fx_key_derive(uint8_t derived[FX_KEY_SIZE], const uint8_t secret[FX_KEY_SIZE],
                   const char *purpose);

#endif
