/* The encrypted stage: ChaCha20-Poly1305 over each chunk, under a key made for this file alone.
 * Its header is a commitment to that key, then the key wrapped for each recipient. */
#include <sodium.h>

#include "pipelines/stages/recipients.h"

enum { KEY_FILE, RECIPIENTS, NARROW };
enum {
    TAG_SIZE = crypto_aead_chacha20poly1305_ietf_ABYTES,
    NONCE_SIZE = crypto_aead_chacha20poly1305_ietf_NPUBBYTES,
};

static const fx_setting settings[] = {
    [KEY_FILE] = {"key_file", FX_SETTING_TEXT, .help = "the file that holds the key",
                  .is_path = true},
    [RECIPIENTS] = {"recipients", FX_SETTING_LIST,
                    .help = "public keys, or their files, to encrypt for too", .is_path = true},
    [NARROW] = FX_NARROW_SETTING,
};

typedef struct {
    uint8_t file_key[FX_KEY_SIZE], chunk_key[FX_KEY_SIZE], commitment[FX_KEY_SIZE];
} secrets;

static fx_status allocate(void **state, fx_error *err)
{
    FX_TRY(fx_crypto_start(err));
    *state = sodium_malloc(sizeof(secrets));
    return *state ? FX_OK : fx_out_of_memory(err);
}

/* Poly1305 does not commit to its key: without this, one file could show different models to
 * different recipients. */
static void derive(secrets *s)
{
    fx_key_derive(s->chunk_key, s->file_key, "fx chunks");
    fx_key_derive(s->commitment, s->file_key, "fx commitment");
}

static fx_status add_recipients(fx_keyring *ring, const fx_value *names, const fx_context *ctx,
                                fx_error *err)
{
    for (size_t i = 0; i < names->text_count; i++)
        FX_TRY(fx_keyring_add_recipient(ring, names->texts[i], ctx, err));
    return FX_OK;
}

static fx_status no_key(fx_error *err)
{
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             "give one with --key-file, FX_KEY_FILE, FX_KEY or the plan's "
                             "key_file; 'fx key generate -o FILE' makes one",
                             "the pipeline 'encrypted' has no key");
}

fx_status fx_encrypted_gather_keys(fx_pipeline *pipeline, fx_keyring *keys, const fx_context *ctx,
                                   fx_error *err)
{
    if (!fx_pipeline_encrypts(pipeline)) {
        /* It needs no key; one that is at hand only lets it read an encrypted init file. */
        fx_status st = fx_keyring_load(keys, ctx, err);
        keys->loaded = true;
        return st == FX_ERR_DATA ? FX_OK : st;
    }
    fx_value *values = pipeline->steps[pipeline->count - 1].values;
    keys->default_file = values[KEY_FILE].given ? values[KEY_FILE].texts[0] : NULL;
    FX_TRY(fx_keyring_load(keys, ctx, err));
    FX_TRY(add_recipients(keys, &values[RECIPIENTS], ctx, err));
    values[KEY_FILE] = values[RECIPIENTS] = (fx_value){0};
    return keys->count ? FX_OK : no_key(err);
}

static fx_status wrap(const fx_step *step, const fx_codec_env *env, const secrets *s,
                      fx_keyring *named, fx_buf *stanzas, fx_error *err)
{
    fx_keyring *offered = env->keys;
    if (step->values[KEY_FILE].given)
        FX_TRY(fx_keyring_add(named, step->values[KEY_FILE].texts[0], env->ctx, err));
    FX_TRY(add_recipients(named, &step->values[RECIPIENTS], env->ctx, err));
    if (offered->encrypt_for_all || (!named->count && !offered->encrypt_for_passphrase)) {
        FX_TRY(fx_keyring_load(offered, env->ctx, err));
        FX_TRY(fx_recipients_wrap(stanzas, s->file_key, offered, err));
    }
    FX_TRY(fx_recipients_wrap(stanzas, s->file_key, named, err));
    FX_TRY(fx_buf_check(stanzas, err));

    const char *passphrase = NULL;
    if (offered->encrypt_for_passphrase)
        FX_TRY(fx_keyring_new_passphrase(offered, &passphrase, err));
    else if (!stanzas->size && env->whole_file)
        FX_TRY(fx_keyring_passphrase(offered, false, &passphrase, err));
    if (passphrase)
        FX_TRY(fx_recipients_wrap_passphrase(stanzas, s->file_key, passphrase, err));
    FX_TRY(fx_buf_check(stanzas, err));
    return stanzas->size ? FX_OK : no_key(err);
}

static fx_status begin(const fx_step *step, const fx_codec_env *env, fx_buf *header, void **state,
                       fx_error *err)
{
    FX_TRY(allocate(state, err));
    secrets *s = *state;
    randombytes_buf(s->file_key, sizeof s->file_key);
    derive(s);
    fx_buf_append(header, s->commitment, sizeof s->commitment);

    fx_keyring named = {0};
    fx_buf stanzas = {0};
    fx_status st = wrap(step, env, s, &named, &stanzas, err);
    fx_buf_append(header, stanzas.data, stanzas.size);
    fx_buf_release(&stanzas);
    fx_keyring_release(&named);
    return st;
}

fx_cursor fx_encrypted_stanzas(fx_span header)
{
    fx_cursor stanzas = fx_cursor_over(header);
    fx_take(&stanzas, FX_KEY_SIZE);
    return stanzas;
}

static fx_status resume(fx_span header, const fx_codec_env *env, void **state, fx_error *err)
{
    fx_cursor stanzas = fx_encrypted_stanzas(header);
    if (stanzas.left == 0)
        return fx_reject(err, "its encryption header is malformed");
    FX_TRY(allocate(state, err));
    secrets *s = *state;
    FX_TRY(fx_recipients_unwrap((fx_span){stanzas.data, stanzas.left}, s->file_key, env, err));
    derive(s);
    if (sodium_memcmp(s->commitment, header.data, FX_KEY_SIZE) != 0)
        return fx_reject(err, "its key does not match its commitment: the header was changed");
    return FX_OK;
}

/* The key is never used for another file, so a counter is a safe nonce. */
static void make_nonce(uint8_t nonce[NONCE_SIZE], const fx_coding *coding)
{
    fx_store(nonce, coding->position, 4);
    fx_store(nonce + 4, coding->index, 8);
}

static fx_status forward(const fx_coding *coding, fx_span in, fx_room *out, fx_error *err)
{
    (void)err;
    const secrets *s = coding->state;
    uint8_t nonce[NONCE_SIZE];
    make_nonce(nonce, coding);
    crypto_aead_chacha20poly1305_ietf_encrypt(out->data, NULL, in.data, in.size,
                                              coding->binding.data, coding->binding.size, NULL,
                                              nonce, s->chunk_key);
    out->size = in.size + TAG_SIZE;
    return FX_OK;
}

static fx_status backward(const fx_coding *coding, fx_span in, fx_room *out, fx_error *err)
{
    const secrets *s = coding->state;
    uint8_t nonce[NONCE_SIZE];
    make_nonce(nonce, coding);
    if (in.size < TAG_SIZE || in.size - TAG_SIZE > out->capacity ||
        crypto_aead_chacha20poly1305_ietf_decrypt(out->data, NULL, NULL, in.data, in.size,
                                                  coding->binding.data, coding->binding.size, nonce,
                                                  s->chunk_key) != 0)
        return fx_reject(err,
                         "it fails authentication: the key is right, but the file was changed");
    out->size = in.size - TAG_SIZE;
    return FX_OK;
}

const fx_stage fx_stage_encrypted = {
    .name = "encrypted",
    .class_name = "EncryptedPipeline",
    .summary = "authenticated encryption",
    .encrypts = true,
    .settings = settings,
    .setting_count = FX_COUNT(settings),
    .codec = &(const fx_codec){.id = 3,
                               .version = 1,
                               .order = 3,
                               .overhead = TAG_SIZE,
                               .begin = begin,
                               .resume = resume,
                               .end = sodium_free,
                               .forward = forward,
                               .backward = backward},
};
