/* Derives the key of each pair of sites, and lays their streams over words. */
#include "pipelines/rounds/masks/streams.h"

#include "pipelines/rounds/masks/packed.h"

#define PURPOSE "fx mask 1"

/* As in ChaCha20-Poly1305, through which alone some bindings of libsodium reach the cipher. */
enum { FIRST_BLOCK = 1 };

/* In locked memory. */
struct fx_streams {
    size_t count, place;
    uint8_t shared[crypto_scalarmult_BYTES]; /* Only while a key is derived. */
    uint8_t keys[FX_MAX_ROSTER][crypto_stream_chacha20_KEYBYTES];
};

static fx_status derive(fx_streams *self, const fx_roster *roster, const fx_key *key, size_t other,
                        fx_mask_digest context, fx_error *err)
{
    struct {
        char purpose[sizeof PURPOSE - 1];
        fx_mask_digest context;
        uint8_t first[FX_KEY_SIZE], second[FX_KEY_SIZE];
    } message = {.context = context};
    memcpy(message.purpose, PURPOSE, sizeof message.purpose);
    memcpy(message.first, roster->sites[FX_MIN(self->place, other)].key, FX_KEY_SIZE);
    memcpy(message.second, roster->sites[FX_MAX(self->place, other)].key, FX_KEY_SIZE);
    if (crypto_scalarmult(self->shared, key->secret, roster->sites[other].key) != 0)
        return fx_reject(err, "the key %s is weak", fx_key_id_label(roster->sites[other].id).text);
    crypto_generichash(self->keys[other], sizeof *self->keys, (const uint8_t *)&message,
                       sizeof message, self->shared, sizeof self->shared);
    sodium_memzero(self->shared, sizeof self->shared);
    return FX_OK;
}

fx_status fx_streams_new(fx_streams **streams, const fx_roster *roster, const fx_key *key,
                         fx_mask_digest context, fx_error *err)
{
    fx_streams *self = *streams = sodium_malloc(sizeof *self);
    if (!self)
        return fx_out_of_memory(err);
    *self = (fx_streams){roster->count, .place = fx_roster_place(roster, key)};
    for (size_t other = 0; other < self->count; other++)
        if (other != self->place)
            FX_TRY(derive(self, roster, key, other, context, err));
    return FX_OK;
}

fx_status fx_streams_mask(const fx_streams *self, const fx_map *map, size_t run, uint8_t *packed,
                          fx_scratch *scratch, fx_error *err)
{
    const fx_word_run *words = &map->runs[run];
    size_t size = fx_word_run_size(words);
    fx_scratch_level mark = fx_scratch_mark(scratch);
    uint8_t nonce[crypto_stream_chacha20_NONCEBYTES], *stream = fx_scratch_push(scratch, size);
    if (!stream)
        return fx_out_of_memory(err);
    fx_store(nonce, run, sizeof nonce);
    for (size_t other = 0; other < self->count; other++) {
        if (other == self->place)
            continue;
        memset(stream, 0, size);
        crypto_stream_chacha20_xor_ic(stream, stream, size, nonce, FIRST_BLOCK, self->keys[other]);
        (self->place < other ? fx_words_add : fx_words_subtract)(packed, stream, words->count,
                                                                 words->width);
    }
    sodium_memzero(stream, size);
    fx_scratch_rewind(scratch, mark);
    return FX_OK;
}

void fx_streams_free(fx_streams *streams)
{
    sodium_free(streams);
}
