/* Stanzas: a kind, a length and a body. A reader passes over kinds that it does not know. */
#include "pipelines/recipients.h"

#include <sodium.h>

enum { KIND_SHARED = 1 };
enum {
    NONCE_SIZE = crypto_aead_xchacha20poly1305_ietf_NPUBBYTES,
    SEALED_SIZE = FX_KEY_SIZE + crypto_aead_xchacha20poly1305_ietf_ABYTES,
    WRAPPED_SIZE = NONCE_SIZE + SEALED_SIZE,
};

typedef struct {
    unsigned kind;
    fx_span body;
} stanza;

static bool next_stanza(fx_cursor *stanzas, stanza *s)
{
    s->kind = (unsigned)fx_take_number(stanzas, 1);
    s->body = fx_take(stanzas, fx_take_number(stanzas, 2));
    return !stanzas->overrun;
}

static bool has_key_id(const stanza *s)
{
    return s->kind == KIND_SHARED && s->body.size == FX_KEY_ID_SIZE + WRAPPED_SIZE;
}

bool fx_recipients_next(fx_cursor *stanzas, fx_label *recipient)
{
    stanza s;
    if (!next_stanza(stanzas, &s))
        return false;
    *recipient = has_key_id(&s) ? fx_key_id_label(s.body.data) : fx_label_printf("unknown");
    return true;
}

fx_label fx_recipients_label(fx_cursor stanzas)
{
    enum { SHOWN = 6 };
    fx_label all = {""}, one;
    size_t count = 0;
    for (; fx_recipients_next(&stanzas, &one); count++)
        if (count < SHOWN)
            all = fx_label_printf("%s%s%s", all.text, count ? ", " : "", one.text);
    return count > SHOWN ? fx_label_printf("%s and %zu more", all.text, count - SHOWN) : all;
}

static void wrap_with_secret(uint8_t wrapped[WRAPPED_SIZE], const uint8_t *file_key,
                             const uint8_t *secret)
{
    uint8_t key[FX_KEY_SIZE];
    fx_key_derive(key, secret, "fx wrap");
    randombytes_buf(wrapped, NONCE_SIZE);
    crypto_aead_xchacha20poly1305_ietf_encrypt(wrapped + NONCE_SIZE, NULL, file_key, FX_KEY_SIZE,
                                               NULL, 0, NULL, wrapped, key);
    sodium_memzero(key, sizeof key);
}

static bool unwrap_with_secret(const uint8_t *wrapped, uint8_t *file_key, const uint8_t *secret)
{
    uint8_t key[FX_KEY_SIZE];
    fx_key_derive(key, secret, "fx wrap");
    int result = crypto_aead_xchacha20poly1305_ietf_decrypt(
        file_key, NULL, NULL, wrapped + NONCE_SIZE, SEALED_SIZE, NULL, 0, wrapped, key);
    sodium_memzero(key, sizeof key);
    return result == 0;
}

static void put_stanza(fx_buf *stanzas, unsigned kind, const uint8_t *body, size_t size)
{
    fx_buf_number(stanzas, kind, 1);
    fx_buf_number(stanzas, size, 2);
    fx_buf_append(stanzas, body, size);
}

static fx_status wrap_for_key(fx_buf *stanzas, const uint8_t *file_key, const fx_key *key,
                              fx_error *err)
{
    uint8_t body[FX_KEY_ID_SIZE + WRAPPED_SIZE];
    if (key->kind != FX_KEY_SHARED)
        return fx_reject(err, "only a shared key can encrypt");
    memcpy(body, key->id, FX_KEY_ID_SIZE);
    wrap_with_secret(body + FX_KEY_ID_SIZE, file_key, key->secret);
    put_stanza(stanzas, KIND_SHARED, body, sizeof body);
    return FX_OK;
}

fx_status fx_recipients_wrap(fx_buf *stanzas, const uint8_t file_key[FX_KEY_SIZE],
                             const fx_keyring *recipients, fx_error *err)
{
    for (size_t i = 0; i < recipients->count; i++)
        FX_TRY(wrap_for_key(stanzas, file_key, recipients->keys[i], err));
    return FX_OK;
}

/* Ids are compared first, which is how a wrong key is told apart from a damaged file. */
static fx_status unwrap_with_key(const stanza *s, const fx_key *key, uint8_t *file_key,
                                 fx_error *err)
{
    if (unwrap_with_secret(s->body.data + FX_KEY_ID_SIZE, file_key, key->secret))
        return FX_OK;
    return fx_reject(err, "the key %s is the right one, but the file's header is damaged",
                     fx_key_id_label(key->id).text);
}

static fx_status no_key_fits(fx_span stanzas, const fx_keyring *keys, fx_error *err)
{
    fx_label needed = fx_recipients_label(fx_cursor_over(stanzas));
    static const char hint[] =
        "give its key with --key-file, FX_KEY_FILE, FX_KEY or the plan's key_file";
    if (keys->count == 0)
        return fx_fail_with_hint(err, FX_ERR_DATA, hint,
                                 "it is encrypted (for %s), and no key was given", needed.text);
    return fx_fail_with_hint(
        err, FX_ERR_DATA, hint, "wrong key: it is encrypted for %s, not for %s%s", needed.text,
        fx_key_id_label(keys->keys[0]->id).text, keys->count > 1 ? " or the other keys given" : "");
}

fx_status fx_recipients_unwrap(fx_span stanzas, uint8_t file_key[FX_KEY_SIZE],
                               const fx_codec_env *env, fx_error *err)
{
    const fx_keyring *keys = env->keys;
    FX_TRY(fx_keyring_load(env->keys, env->ctx, err));
    stanza s;
    for (fx_cursor rest = fx_cursor_over(stanzas); next_stanza(&rest, &s);)
        for (size_t i = 0; has_key_id(&s) && i < keys->count; i++)
            if (memcmp(s.body.data, keys->keys[i]->id, FX_KEY_ID_SIZE) == 0)
                return unwrap_with_key(&s, keys->keys[i], file_key, err);
    return no_key_fits(stanzas, keys, err);
}
