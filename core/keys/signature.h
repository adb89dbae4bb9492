/* Signatures of any file, kept beside it as FILE.minisig, which minisign can check too. */
#ifndef FX_CORE_KEYS_SIGNATURE_H
#define FX_CORE_KEYS_SIGNATURE_H

#include "core/base/context.h"
#include "core/base/input.h"
#include "core/base/limits.h"
#include "core/keys/key.h"
#include "core/keys/minisign.h"

#define FX_SIGNATURE_SUFFIX ".minisig"

/* Refuses every other kind of key. Free the key even after a failure. */
fx_status fx_signing_key_load(fx_key **key, const char *path, const fx_context *ctx, fx_error *err);

/* The public keys whose signatures are trusted. Starts as {0}. */
typedef struct {
    const char *const *paths; /* Borrowed. */
    fx_key *keys[FX_MAX_KEYS];
    size_t count;
} fx_signers;

fx_status fx_signers_load(fx_signers *signers, const char *const *paths, size_t count,
                          fx_error *err);
void fx_signers_release(fx_signers *signers);

/* These two never open `path`. The bytes are those of `input`, which the caller has open or in
 * memory, so that what it reads is what is signed. */

/* The comment is signed too. It is one line of at most FX_MAX_SIGNED_COMMENT bytes. */
fx_status fx_signature_write(const fx_input *input, const char *path, const fx_key *key,
                             const char *comment, bool replace, const fx_context *ctx,
                             fx_error *err);
/* Succeeds only if one of the signers signed both the bytes and `signature->comment`. `signer` is
 * optional, and is set to the path of that one's key. */
fx_status fx_signature_check(const fx_input *input, const char *path, const fx_signers *signers,
                             fx_signature *signature, const char **signer, const fx_context *ctx,
                             fx_error *err);

/* The first half of that check, for a caller that needs the comment to know which bytes are meant,
 * as of a log that has grown since. */
fx_status fx_signature_read(const char *path, const fx_signers *signers, fx_signature *signature,
                            fx_error *err);

/* The unkeyed BLAKE2b of `size` bytes. Fails if the file changes meanwhile. */
fx_status fx_input_digest(const fx_input *input, uint8_t *digest, size_t size,
                          const fx_context *ctx, fx_error *err);

#endif
