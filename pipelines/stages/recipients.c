/* Stanzas: a kind, a length and a body. A reader passes over kinds that it does not know. */
#include "pipelines/stages/recipients.h"

#include <pthread.h>
#include <sodium.h>

enum { KIND_SHARED = 1, KIND_PUBLIC, KIND_PASSPHRASE };
enum {
    NONCE_SIZE = crypto_aead_xchacha20poly1305_ietf_NPUBBYTES,
    SEALED_SIZE = FX_KEY_SIZE + crypto_aead_xchacha20poly1305_ietf_ABYTES,
    WRAPPED_SIZE = NONCE_SIZE + SEALED_SIZE,
    BOXED_SIZE = FX_KEY_SIZE + crypto_box_SEALBYTES,
    SALT_SIZE = crypto_pwhash_argon2id_SALTBYTES,
    WORK_SIZE = SALT_SIZE + 4 + 4, /* With the passes and the kibibytes. */
};

/* RFC 9106's choice for when memory is scarce. */
enum { ARGON2_PASSES = 3, ARGON2_KIB = 64 << 10 };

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
    return (s->kind == KIND_SHARED && s->body.size == FX_KEY_ID_SIZE + WRAPPED_SIZE) ||
           (s->kind == KIND_PUBLIC && s->body.size == FX_KEY_ID_SIZE + BOXED_SIZE);
}

static bool has_passphrase(const stanza *s)
{
    return s->kind == KIND_PASSPHRASE && s->body.size == WORK_SIZE + WRAPPED_SIZE;
}

static bool is_for(const stanza *s, const fx_key *key)
{
    return has_key_id(s) && memcmp(s->body.data, key->id, FX_KEY_ID_SIZE) == 0 &&
           (s->kind == KIND_SHARED) == (key->kind == FX_KEY_SHARED);
}

bool fx_recipients_next(fx_cursor *stanzas, fx_label *recipient)
{
    stanza s;
    if (!next_stanza(stanzas, &s))
        return false;
    *recipient = has_key_id(&s)
                     ? fx_key_id_label(s.body.data)
                     : fx_label_printf(has_passphrase(&s) ? FX_PASSPHRASE_LABEL : "unknown");
    return true;
}

bool fx_recipients_include(fx_cursor stanzas, fx_label recipient)
{
    for (fx_label each; fx_recipients_next(&stanzas, &each);)
        if (fx_streq(each.text, recipient.text))
            return true;
    return false;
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
    uint8_t body[FX_KEY_ID_SIZE + BOXED_SIZE], *wrapped = mempcpy(body, key->id, FX_KEY_ID_SIZE);
    if (key->kind == FX_KEY_SHARED) {
        wrap_with_secret(wrapped, file_key, key->secret);
        put_stanza(stanzas, KIND_SHARED, body, FX_KEY_ID_SIZE + WRAPPED_SIZE);
        return FX_OK;
    }
    if (crypto_box_seal(wrapped, file_key, FX_KEY_SIZE, key->public_key) != 0)
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 "ask its owner for the public half of a new key pair",
                                 "the public key %s is a weak point, and would hide nothing",
                                 fx_key_id_label(key->id).text);
    put_stanza(stanzas, KIND_PUBLIC, body, sizeof body);
    return FX_OK;
}

_Static_assert(WORK_SIZE == sizeof((fx_stretched){0}.work), "work is the start of a stanza");

/* Threads share a loaded keyring, and with it what its passphrase remembers. */
static pthread_mutex_t stretching = PTHREAD_MUTEX_INITIALIZER;

static const fx_stretched *find_stretched(const fx_passphrase *passphrase, const uint8_t *work)
{
    for (size_t i = 0; i < passphrase->stretched_count; i++)
        if (memcmp(passphrase->stretched[i].work, work, WORK_SIZE) == 0)
            return &passphrase->stretched[i];
    return NULL;
}

static void put_first(fx_passphrase *passphrase, const fx_stretched *used)
{
    fx_stretched *all = passphrase->stretched;
    const fx_stretched *known = find_stretched(passphrase, used->work);
    if (!known && passphrase->stretched_count < FX_COUNT(passphrase->stretched))
        passphrase->stretched_count++;
    size_t before = known ? (size_t)(known - all) : passphrase->stretched_count - 1;
    memmove(all + 1, all, before * sizeof *all);
    all[0] = *used;
}

/* Fills in the secret for the work. */
static fx_status stretch(fx_stretched *s, const fx_passphrase *passphrase, fx_error *err)
{
    const fx_stretched *known = find_stretched(passphrase, s->work);
    if (known)
        *s = *known;
    else if (crypto_pwhash(s->secret, FX_KEY_SIZE, passphrase->text, strlen(passphrase->text),
                           s->work, fx_load(s->work + SALT_SIZE, 4),
                           fx_load(s->work + SALT_SIZE + 4, 4) << 10,
                           crypto_pwhash_ALG_ARGON2ID13) != 0)
        return fx_out_of_memory(err);
    return FX_OK;
}

/* Files may share a salt: each still has its own file key, wrapped under its own nonce. */
static fx_status wrap_for_passphrase(fx_buf *stanzas, const uint8_t file_key[FX_KEY_SIZE],
                                     fx_passphrase *passphrase, fx_error *err)
{
    uint8_t body[WORK_SIZE + WRAPPED_SIZE];
    fx_stretched s;
    pthread_mutex_lock(&stretching);
    if (passphrase->stretched_count)
        memcpy(s.work, passphrase->stretched[0].work, SALT_SIZE);
    else
        randombytes_buf(s.work, SALT_SIZE);
    fx_store(s.work + SALT_SIZE, ARGON2_PASSES, 4);
    fx_store(s.work + SALT_SIZE + 4, ARGON2_KIB, 4);
    fx_status st = stretch(&s, passphrase, err);
    if (st == FX_OK) {
        put_first(passphrase, &s);
        wrap_with_secret(mempcpy(body, s.work, WORK_SIZE), file_key, s.secret);
        put_stanza(stanzas, KIND_PASSPHRASE, body, sizeof body);
    }
    pthread_mutex_unlock(&stretching);
    sodium_memzero(&s, sizeof s);
    return st;
}

void fx_recipients_follow(fx_keyring *audience, const fx_keyring *opener)
{
    const fx_passphrase *from = opener->passphrase;
    pthread_mutex_lock(&stretching);
    if (from && from != audience->passphrase && from->stretched_count &&
        fx_streq(from->text, audience->passphrase->text))
        put_first(audience->passphrase, from->stretched);
    pthread_mutex_unlock(&stretching);
}

fx_status fx_recipients_wrap(fx_buf *stanzas, const uint8_t file_key[FX_KEY_SIZE],
                             const fx_keyring *audience, fx_error *err)
{
    for (size_t i = 0; i < audience->count; i++)
        FX_TRY(wrap_for_key(stanzas, file_key, audience->keys[i], err));
    if (audience->passphrase)
        FX_TRY(wrap_for_passphrase(stanzas, file_key, audience->passphrase, err));
    return FX_OK;
}

/* Ids are compared first, which is how a wrong key is told apart from a damaged file. */
static fx_status unwrap_with_key(const stanza *s, const fx_key *key, uint8_t *file_key,
                                 fx_error *err)
{
    const uint8_t *wrapped = s->body.data + FX_KEY_ID_SIZE;
    if (key->kind == FX_KEY_SHARED ? unwrap_with_secret(wrapped, file_key, key->secret)
                                   : crypto_box_seal_open(file_key, wrapped, BOXED_SIZE,
                                                          key->public_key, key->secret) == 0)
        return FX_OK;
    return fx_reject(err, "the key %s is the right one, but the file's header is damaged",
                     fx_key_id_label(key->id).text);
}

static fx_status check_work(const stanza *s, fx_error *err)
{
    unsigned passes = (unsigned)fx_load(s->body.data + SALT_SIZE, 4);
    unsigned kibibytes = (unsigned)fx_load(s->body.data + SALT_SIZE + 4, 4);
    if (passes < 1 || passes > FX_MAX_ARGON2_PASSES || kibibytes < 8 ||
        kibibytes > FX_MAX_ARGON2_KIB)
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "fx never writes such a file; ask where it came from",
            "its passphrase demands %u passes over %u KiB; the limit is %d over %d", passes,
            kibibytes, FX_MAX_ARGON2_PASSES, FX_MAX_ARGON2_KIB);
    return FX_OK;
}

/* The stanza has passed its tensor's seal, so it is the passphrase that can be wrong. */
static fx_status unwrap_with_passphrase(const stanza *s, fx_passphrase *passphrase,
                                        uint8_t *file_key, fx_error *err)
{
    fx_stretched used;
    memcpy(used.work, s->body.data, WORK_SIZE);
    pthread_mutex_lock(&stretching);
    fx_status st = stretch(&used, passphrase, err);
    bool opened =
        st == FX_OK && unwrap_with_secret(s->body.data + WORK_SIZE, file_key, used.secret);
    if (opened)
        put_first(passphrase, &used);
    pthread_mutex_unlock(&stretching);
    sodium_memzero(&used, sizeof used);
    FX_TRY(st);
    return opened ? FX_OK
                  : fx_fail_with_hint(err, FX_ERR_DATA, "try again, or check FX_PASSPHRASE",
                                      "wrong passphrase");
}

static fx_status no_key_fits(fx_span stanzas, const fx_keyring *keys, bool takes_passphrase,
                             fx_error *err)
{
    fx_label needed = fx_recipients_label(fx_cursor_over(stanzas));
    fx_hint hint =
        takes_passphrase
            ? fx_hint_printf("set FX_PASSPHRASE, or run this on a terminal; or give a key with %s",
                             fx_option("key_file"))
            : fx_hint_printf("give its key with %s, FX_KEY_FILE, FX_KEY or the plan's key_file",
                             fx_option("key_file"));
    if (keys->count == 0)
        return fx_fail_with_hint(err, FX_ERR_DATA, hint.text,
                                 "it is encrypted (for %s), and no key was given", needed.text);
    fx_label given = fx_key_id_label(keys->keys[0]->id);
    if (keys->keys[0]->kind == FX_KEY_PUBLIC)
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "give the private key, whose name has no .pub",
            "it is encrypted for %s, and the key given, %s, is public: it can only encrypt",
            needed.text, given.text);
    return fx_fail_with_hint(err, FX_ERR_DATA, hint.text,
                             "wrong key: it is encrypted for %s, not for %s%s", needed.text,
                             given.text, keys->count > 1 ? " or the other keys given" : "");
}

fx_status fx_recipients_unwrap(fx_span stanzas, uint8_t file_key[FX_KEY_SIZE],
                               const fx_codec_env *env, fx_error *err)
{
    fx_keyring *keys = env->keys;
    /* The plan's key may be missing on a machine where the passphrase is known. */
    fx_status loaded = fx_keyring_load(keys, env->ctx, err);
    if (loaded != FX_OK && (loaded != FX_ERR_DATA || fx_keyring_has_own_source(keys)))
        return loaded;

    stanza s, for_passphrase = {0};
    for (fx_cursor rest = fx_cursor_over(stanzas); next_stanza(&rest, &s);) {
        for (size_t i = 0; i < keys->count; i++)
            if (keys->keys[i]->kind != FX_KEY_PUBLIC && is_for(&s, keys->keys[i]))
                return unwrap_with_key(&s, keys->keys[i], file_key, err);
        /* One is tried for a whole file, and none for a tensor alone, so the work has a bound. */
        if (has_passphrase(&s) && env->whole_file)
            for_passphrase = s;
    }
    const char *passphrase = NULL;
    if (for_passphrase.kind) {
        FX_TRY(check_work(&for_passphrase, err));
        FX_TRY(fx_keyring_passphrase(keys, true, &passphrase, err));
    }
    if (passphrase)
        return unwrap_with_passphrase(&for_passphrase, keys->passphrase, file_key, err);
    return loaded != FX_OK ? loaded : no_key_fits(stanzas, keys, for_passphrase.kind != 0, err);
}
