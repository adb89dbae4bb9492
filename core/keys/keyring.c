/* Finds the user's keys. */
#include "core/keys/keyring.h"

#include <sodium.h>

#include "core/base/path.h"

bool fx_keyring_has_own_source(const fx_keyring *ring)
{
    return ring->file_count || fx_environment("FX_KEY_FILE") || fx_environment("FX_KEY");
}

/* Frees the key, unless the ring keeps it. */
static fx_status keep(fx_keyring *ring, fx_key *key, fx_status st, fx_error *err)
{
    size_t at = 0;
    while (st == FX_OK && at < ring->count &&
           memcmp(ring->keys[at]->id, key->id, sizeof key->id) != 0)
        at++;
    if (st == FX_OK && at == FX_MAX_KEYS)
        st = fx_fail_with_hint(err, FX_ERR_DATA, "let some sites share a key",
                               "more keys were given than the limit of %d", FX_MAX_KEYS);
    /* The halves of a pair share an id, and the private one can do all that the other can. */
    if (st == FX_OK && (at == ring->count || ring->keys[at]->kind == FX_KEY_PUBLIC)) {
        fx_key *replaced = ring->keys[at];
        ring->keys[at] = key;
        ring->count += at == ring->count;
        key = replaced;
    }
    fx_key_free(key);
    return st;
}

fx_status fx_keyring_add_copy(fx_keyring *ring, const fx_key *key, fx_error *err)
{
    fx_key *copy = sodium_malloc(sizeof *copy);
    if (!copy)
        return fx_out_of_memory(err);
    *copy = *key;
    return keep(ring, copy, FX_OK, err);
}

static fx_status check_encrypts(const fx_key *key, const char *origin, fx_error *err)
{
    if (key->kind != FX_KEY_SIGNING && key->kind != FX_KEY_SIGNER)
        return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_DATA, FX_HINT("'%s key generate -o FILE' makes a key that does", fx_program()),
        "'%s' is %s, which neither encrypts nor decrypts", origin, fx_key_kind_name(key->kind));
}

static fx_status parse_key(fx_key **key, const char *text, const char *origin, fx_error *err)
{
    fx_status st = fx_key_parse(key, fx_span_of(text), err);
    return st == FX_OK ? check_encrypts(*key, origin, err) : fx_wrap(err, st, "%s", origin);
}

static fx_status add_text(fx_keyring *ring, const char *text, const char *origin, fx_error *err)
{
    fx_key *key = NULL;
    fx_status st = parse_key(&key, text, origin, err);
    return keep(ring, key, st, err);
}

static fx_status read_key(fx_key **key, const char *source, const fx_context *ctx, fx_error *err)
{
    if (fx_key_is_public_line(source))
        return parse_key(key, source, source, err);
    FX_TRY(fx_key_load(key, source, ctx, err));
    return check_encrypts(*key, source, err);
}

fx_status fx_keyring_add(fx_keyring *ring, const char *source, const fx_context *ctx, fx_error *err)
{
    fx_key *key = NULL;
    fx_status st = read_key(&key, source, ctx, err);
    return keep(ring, key, st, err);
}

fx_status fx_keyring_add_recipient(fx_keyring *ring, const char *source, const fx_context *ctx,
                                   fx_error *err)
{
    fx_key *key = NULL;
    fx_status st = read_key(&key, source, ctx, err);
    if (st == FX_OK && key->bare)
        st = fx_fail_with_hint(
            err, FX_ERR_DATA, "give the whole line of a key pair's .pub file",
            "the recipient '%s' is just 32 bytes, and does not say that it is a public key",
            source);
    return keep(ring, key, st, err);
}

static fx_status add_from_environment(fx_keyring *ring, const fx_context *ctx, fx_error *err)
{
    const char *file = fx_environment("FX_KEY_FILE"), *text = fx_environment("FX_KEY");
    if (file)
        return fx_keyring_add(ring, file, ctx, err);
    return text ? add_text(ring, text, "FX_KEY", err) : FX_OK;
}

static fx_status load(fx_keyring *ring, const fx_context *ctx, fx_error *err)
{
    for (size_t i = 0; i < ring->file_count; i++)
        FX_TRY(fx_keyring_add(ring, ring->files[i], ctx, err));
    if (ring->file_count)
        return FX_OK;
    if (!ring->default_file ||
        (fx_keyring_has_own_source(ring) && !fx_path_exists(ring->default_file)))
        return add_from_environment(ring, ctx, err);
    FX_TRY(fx_keyring_add(ring, ring->default_file, ctx, err));
    /* A variable that is left over from other work must not stand in the way of the named key. */
    fx_status st = add_from_environment(ring, ctx, &(fx_error){0});
    return st == FX_ERR_NOMEM ? fx_out_of_memory(err) : FX_OK;
}

static void drop_keys(fx_keyring *ring)
{
    while (ring->count) {
        fx_key_free(ring->keys[--ring->count]);
        ring->keys[ring->count] = NULL;
    }
}

fx_status fx_keyring_load(fx_keyring *ring, const fx_context *ctx, fx_error *err)
{
    if (ring->loaded)
        return FX_OK;
    fx_status st = load(ring, ctx, err);
    ring->loaded = st == FX_OK;
    if (st != FX_OK)
        drop_keys(ring);
    return st;
}

fx_status fx_passphrase_too_long(fx_error *err)
{
    return fx_fail_with_hint(err, FX_ERR_DATA, "use a key file instead",
                             "the passphrase is longer than the limit of %d bytes",
                             FX_MAX_PASSPHRASE);
}

/* Copies `given` or, if that is NULL, asks. */
static fx_status obtain(const fx_keyring *ring, const char *given, const char *question,
                        fx_passphrase **passphrase, fx_error *err)
{
    FX_TRY(fx_crypto_start(err));
    fx_passphrase *fresh = sodium_malloc(sizeof *fresh);
    fx_status st = FX_OK;
    if (!fresh)
        return fx_out_of_memory(err);
    fresh->stretched_count = 0;
    if (!given)
        st = ring->ask(question, fresh, err);
    else if (strlen(given) > FX_MAX_PASSPHRASE)
        st = fx_passphrase_too_long(err);
    else
        memcpy(fresh->text, given, strlen(given) + 1);
    if (st == FX_OK && !fresh->text[0])
        st = fx_fail_with_hint(err, FX_ERR_DATA, "type one, or set FX_PASSPHRASE",
                               "the passphrase is empty");
    sodium_free(st == FX_OK ? *passphrase : fresh);
    if (st == FX_OK)
        *passphrase = fresh;
    return st;
}

fx_status fx_keyring_passphrase(fx_keyring *ring, bool may_ask, const char **text, fx_error *err)
{
    const char *given = fx_environment("FX_PASSPHRASE");
    if (!ring->passphrase && (given || (may_ask && ring->ask)))
        FX_TRY(obtain(ring, given, "passphrase", &ring->passphrase, err));
    *text = ring->passphrase ? ring->passphrase->text : NULL;
    return FX_OK;
}

static fx_status confirm(const fx_keyring *ring, const char *text, fx_error *err)
{
    fx_passphrase *again = NULL;
    FX_TRY(obtain(ring, NULL, "the same again", &again, err));
    bool same = fx_streq(text, again->text);
    sodium_free(again);
    return same ? FX_OK
                : fx_fail_with_hint(err, FX_ERR_DATA, "try again", "the two passphrases differ");
}

fx_status fx_keyring_new_passphrase(fx_keyring *ring, fx_error *err)
{
    const char *given = fx_environment("FX_NEW_PASSPHRASE");
    given = given ? given : fx_environment("FX_PASSPHRASE");
    if (!given && !ring->ask)
        return fx_fail_with_hint(err, FX_ERR_DATA, "set FX_PASSPHRASE",
                                 "there is no terminal on which to ask for a passphrase");
    FX_TRY(obtain(ring, given, "new passphrase", &ring->passphrase, err));
    return given ? FX_OK : confirm(ring, ring->passphrase->text, err);
}

fx_status fx_keyring_copy_passphrase(fx_keyring *ring, fx_keyring *from, fx_error *err)
{
    const char *text;
    FX_TRY(fx_keyring_passphrase(from, false, &text, err));
    return text ? obtain(ring, text, NULL, &ring->passphrase, err) : FX_OK;
}

void fx_keyring_release(fx_keyring *ring)
{
    drop_keys(ring);
    sodium_free(ring->passphrase);
    ring->passphrase = NULL;
    ring->loaded = false;
}

bool fx_keyring_has_secret_key(const fx_keyring *ring)
{
    for (size_t i = 0; i < ring->count; i++)
        if (ring->keys[i]->kind != FX_KEY_PUBLIC)
            return true;
    return false;
}
