/* Signs files and checks them: Ed25519 over the BLAKE2b-512 of the bytes. */
#include "core/keys/signature.h"

#include <assert.h>
#include <sodium.h>

#include "core/base/outfile.h"
#include "core/base/path.h"

enum { DIGEST_SIZE = 64, MAX_SIGNATURE_FILE = 2 * FX_MAX_SIGNED_COMMENT };

static fx_status load_key(fx_key **key, const char *path, fx_key_kind wanted, const fx_context *ctx,
                          fx_error *err)
{
    fx_status st = fx_key_load(key, path, ctx, err);
    if (st != FX_OK && fx_path_exists(path))
        return st; /* A new key would not mend this one. */
    if (st == FX_OK && (*key)->kind != wanted)
        st = fx_reject(err, "'%s' is %s, not %s", path, fx_key_kind_name((*key)->kind),
                       fx_key_kind_name(wanted));
    if (st == FX_ERR_DATA)
        fx_error_hint(
            err,
            "'%s key generate -o FILE' with %s makes FILE, which signs, and FILE.pub, which checks",
            fx_program(), fx_option("sign"));
    return st;
}

fx_status fx_signing_key_load(fx_key **key, const char *path, const fx_context *ctx, fx_error *err)
{
    return load_key(key, path, FX_KEY_SIGNING, ctx, err);
}

fx_status fx_signers_load(fx_signers *signers, const char *const *paths, size_t count,
                          fx_error *err)
{
    if (count > FX_MAX_KEYS)
        return fx_fail_with_hint(err, FX_ERR_DATA, "name only those who may have signed",
                                 "more signers were given than the limit of %d", FX_MAX_KEYS);
    signers->paths = paths;
    signers->count = count;
    for (size_t i = 0; i < count; i++)
        FX_TRY(load_key(&signers->keys[i], paths[i], FX_KEY_SIGNER, &(fx_context){0}, err));
    return FX_OK;
}

void fx_signers_release(fx_signers *signers)
{
    for (size_t i = 0; i < signers->count; i++)
        fx_key_free(signers->keys[i]);
    *signers = (fx_signers){0};
}

typedef struct {
    crypto_generichash_state state;
    const fx_context *ctx;
    uint64_t done, total;
} digester;

static fx_status absorb(void *user, fx_span piece, fx_error *err)
{
    (void)err;
    digester *d = user;
    crypto_generichash_update(&d->state, piece.data, piece.size);
    d->done += piece.size;
    if (d->ctx->progress)
        d->ctx->progress(d->ctx->user, d->done, d->total);
    return FX_OK;
}

fx_status fx_input_digest(const fx_input *input, uint8_t *digest, size_t size,
                          const fx_context *ctx, fx_error *err)
{
    digester d = {.ctx = ctx, .total = input->size};
    crypto_generichash_init(&d.state, NULL, 0, size);
    FX_TRY(fx_input_each_piece(input, 0, input->size, absorb, &d, err));
    crypto_generichash_final(&d.state, digest, size);
    return fx_input_check_unchanged(input, err);
}

static fx_status hash_input(const fx_input *input, const char *path, uint8_t digest[DIGEST_SIZE],
                            const fx_context *ctx, fx_error *err)
{
    fx_status st = fx_input_digest(input, digest, DIGEST_SIZE, ctx, err);
    return fx_wrap(err, st, "'%s'", path);
}

/* What the second signature covers. */
typedef struct {
    uint8_t bytes[FX_SIGNATURE_SIZE + FX_MAX_SIGNED_COMMENT];
    size_t size;
} tied_comment;

static void tie_comment(tied_comment *tied, const fx_signature *signature)
{
    size_t length = strlen(signature->comment);
    memcpy(tied->bytes, signature->of_file, FX_SIGNATURE_SIZE);
    memcpy(tied->bytes + FX_SIGNATURE_SIZE, signature->comment, length);
    tied->size = FX_SIGNATURE_SIZE + length;
}

static void sign(fx_signature *signature, const uint8_t digest[DIGEST_SIZE], const fx_key *key)
{
    /* libsodium takes the seed and the public key as one array. */
    static_assert(offsetof(fx_key, public_key) == offsetof(fx_key, secret) + FX_KEY_SIZE,
                  "the halves of a key are adjacent");
    const uint8_t *pair = (const uint8_t *)key + offsetof(fx_key, secret);
    tied_comment tied;
    memcpy(signature->key_id, key->id, sizeof key->id);
    crypto_sign_detached(signature->of_file, NULL, digest, DIGEST_SIZE, pair);
    tie_comment(&tied, signature);
    crypto_sign_detached(signature->of_comment, NULL, tied.bytes, tied.size, pair);
}

fx_status fx_signature_write(const fx_input *input, const char *path, const fx_key *key,
                             const char *comment, bool replace, const fx_context *ctx,
                             fx_error *err)
{
    assert(key->kind == FX_KEY_SIGNING);
    assert(strlen(comment) <= FX_MAX_SIGNED_COMMENT && !strpbrk(comment, "\r\n"));
    uint8_t digest[DIGEST_SIZE];
    FX_TRY(hash_input(input, path, digest, ctx, err));
    fx_signature signature;
    memcpy(signature.comment, comment, strlen(comment) + 1);
    sign(&signature, digest, key);

    fx_buf name = {0}, text = {0};
    fx_buf_printf(&name, "%s" FX_SIGNATURE_SUFFIX, path);
    const char *target = fx_buf_text(&name);
    fx_minisign_format_signature(&text, &signature);
    fx_status st = name.failed || text.failed
                       ? fx_out_of_memory(err)
                       : fx_write_file(target, (fx_outfile_options){.replace = replace},
                                       fx_buf_span(&text), err);
    fx_buf_release(&name);
    fx_buf_release(&text);
    return st;
}

static fx_status parse_file(const char *path, const char *name, fx_signature *signature,
                            fx_error *err)
{
    if (!fx_path_is_file(name))
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 "ask its sender for the signature, and keep the two together",
                                 "'%s' is not signed: there is no file '%s'", path, name);
    fx_buf text = {0};
    fx_status st = fx_read_file(name, MAX_SIGNATURE_FILE, &text, err);
    if (st == FX_OK) {
        st = fx_blame_damage(err, fx_minisign_parse_signature(signature, fx_buf_span(&text), err));
        st = fx_wrap(err, st, "cannot read the signature '%s'", name);
    }
    fx_buf_release(&text);
    return st;
}

/* Anyone can give a key any id, so every key with the right one is tried. */
static fx_status find_signer(const char *path, const fx_signers *signers,
                             const fx_signature *signature, size_t *signer, fx_error *err)
{
    tied_comment tied;
    bool known = false;
    tie_comment(&tied, signature);
    for (*signer = 0; *signer < signers->count; ++*signer) {
        const fx_key *key = signers->keys[*signer];
        if (memcmp(key->id, signature->key_id, sizeof key->id) != 0)
            continue;
        known = true;
        if (crypto_sign_verify_detached(signature->of_comment, tied.bytes, tied.size,
                                        key->public_key) == 0)
            return FX_OK;
    }
    if (known)
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "do not trust the file: get it and its signature again",
            "the signature '%s" FX_SIGNATURE_SUFFIX "' was altered: the key %s did not make it",
            path, fx_key_id_label(signature->key_id).text);
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             "if you trust the owner of that key, get its public half from them",
                             "the signature of '%s' names the key %s, which is not a given signer",
                             path, fx_key_id_label(signature->key_id).text);
}

static fx_status read_signature(const char *path, const fx_signers *signers,
                                fx_signature *signature, size_t *signer, fx_error *err)
{
    fx_buf name = {0};
    fx_buf_printf(&name, "%s" FX_SIGNATURE_SUFFIX, path);
    const char *source = fx_buf_text(&name);
    fx_status st = name.failed ? fx_out_of_memory(err) : parse_file(path, source, signature, err);
    fx_buf_release(&name);
    return st == FX_OK ? find_signer(path, signers, signature, signer, err) : st;
}

fx_status fx_signature_read(const char *path, const fx_signers *signers, fx_signature *signature,
                            fx_error *err)
{
    return read_signature(path, signers, signature, &(size_t){0}, err);
}

fx_status fx_signature_check(const fx_input *input, const char *path, const fx_signers *signers,
                             fx_signature *signature, const char **signer, const fx_context *ctx,
                             fx_error *err)
{
    uint8_t digest[DIGEST_SIZE];
    size_t at;
    FX_TRY(read_signature(path, signers, signature, &at, err));
    FX_TRY(hash_input(input, path, digest, ctx, err));
    if (crypto_sign_verify_detached(signature->of_file, digest, sizeof digest,
                                    signers->keys[at]->public_key) != 0)
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 "get it again from its source; if you wrote it anew, sign it anew",
                                 "'%s' was altered or replaced after it was signed", path);
    if (signer)
        *signer = signers->paths[at];
    return FX_OK;
}
