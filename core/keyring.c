/* Finds the user's keys. */
#include "core/keyring.h"

#include <stdlib.h>

static const char *environment(const char *name)
{
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}

bool fx_keyring_has_own_source(const fx_keyring *ring)
{
    return ring->file_count || environment("FX_KEY_FILE") || environment("FX_KEY");
}

static fx_status add_text(fx_keyring *ring, const char *text, const char *origin, fx_error *err)
{
    fx_status st = fx_key_parse(&ring->keys[ring->count++], fx_span_of(text), err);
    return fx_wrap(err, st, "%s", origin);
}

fx_status fx_keyring_add(fx_keyring *ring, const char *source, const fx_context *ctx, fx_error *err)
{
    if (ring->count == FX_MAX_KEYS)
        return fx_reject(err, "more keys were given than the limit of %d", FX_MAX_KEYS);
    if (fx_key_is_public_line(source))
        return add_text(ring, source, source, err);

    bool exposed = false;
    FX_TRY(fx_key_load(&ring->keys[ring->count++], source, &exposed, err));
    if (exposed)
        fx_warn(ctx, "other users can read the key file '%s'; 'chmod 600' makes it private",
                source);
    return FX_OK;
}

static fx_status load(fx_keyring *ring, const fx_context *ctx, fx_error *err)
{
    const char *file = environment("FX_KEY_FILE"), *text = environment("FX_KEY");
    for (size_t i = 0; i < ring->file_count; i++)
        FX_TRY(fx_keyring_add(ring, ring->files[i], ctx, err));
    if (ring->file_count)
        return FX_OK;
    if (file)
        return fx_keyring_add(ring, file, ctx, err);
    if (text)
        return add_text(ring, text, "FX_KEY", err);
    return ring->default_file ? fx_keyring_add(ring, ring->default_file, ctx, err) : FX_OK;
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

void fx_keyring_release(fx_keyring *ring)
{
    drop_keys(ring);
    ring->loaded = false;
}
