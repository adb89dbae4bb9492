/* Hashes chunks on all threads, and then their hashes. */
#include "core/measure/fingerprint.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdlib.h>

#include "core/base/xxh3.h"
#include "core/keys/key.h"
#include "core/model/walk.h"

enum { DIGEST_SIZE = 32 };

uint64_t fx_chunk_checksum(const fx_tensor *tensor, uint64_t chunk, const void *values)
{
    uint64_t parts[] = {XXH3_64bits(tensor->name, strlen(tensor->name)), tensor->dtype,
                        XXH3_64bits(tensor->shape, tensor->rank * sizeof *tensor->shape), chunk,
                        XXH3_64bits(values, fx_chunk_size(tensor, chunk))};
    return XXH3_64bits(parts, sizeof parts);
}

typedef struct {
    uint64_t checksum;
    uint8_t (*digests)[DIGEST_SIZE]; /* One for each tensor; NULL if only the checksum is wanted. */
} hasher;

typedef struct {
    uint64_t checksum;
    uint8_t digest[DIGEST_SIZE];
} hashed_chunk;

static fx_status hash_chunk(void *user, fx_chunk *chunk, fx_scratch *scratch, fx_error *err)
{
    (void)scratch, (void)err;
    const hasher *h = user;
    hashed_chunk hashed = {.checksum =
                               fx_chunk_checksum(chunk->tensor, chunk->index, chunk->values.data)};
    if (h->digests)
        crypto_generichash(hashed.digest, DIGEST_SIZE, chunk->values.data, chunk->values.size, NULL,
                           0);
    fx_buf_append(&chunk->result, &hashed, sizeof hashed);
    return FX_OK;
}

static fx_status fold_chunk(void *user, const fx_chunk *chunk, fx_error *err)
{
    (void)err;
    hasher *h = user;
    const hashed_chunk *hashed = (const void *)chunk->result.data;
    h->checksum += hashed->checksum;
    if (h->digests) {
        uint8_t pair[2 * DIGEST_SIZE], *so_far = h->digests[chunk->position];
        memcpy(mempcpy(pair, so_far, DIGEST_SIZE), hashed->digest, DIGEST_SIZE);
        crypto_generichash(so_far, DIGEST_SIZE, pair, sizeof pair, NULL, 0);
    }
    return FX_OK;
}

static fx_status hash_model(const fx_model *model, hasher *h, const fx_context *ctx, fx_error *err)
{
    return fx_walk(model, &(fx_visitor){.work = hash_chunk, .finish = fold_chunk, .user = h}, ctx,
                   err);
}

fx_status fx_model_checksum(const fx_model *model, uint64_t *checksum, const fx_context *ctx,
                            fx_error *err)
{
    hasher h = {0};
    fx_status st = hash_model(model, &h, ctx, err);
    *checksum = h.checksum;
    return st;
}

static void hash_index(const fx_model *model, const hasher *h, uint8_t *digest, size_t size)
{
    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, size);
    for (size_t i = 0; i < model->count; i++) {
        const fx_tensor *tensor = model->by_name[i];
        const uint8_t form[] = {(uint8_t)tensor->dtype, (uint8_t)tensor->rank};
        crypto_generichash_update(&state, (const uint8_t *)tensor->name, strlen(tensor->name) + 1);
        crypto_generichash_update(&state, form, sizeof form);
        crypto_generichash_update(&state, (const uint8_t *)tensor->shape,
                                  tensor->rank * sizeof *tensor->shape);
        crypto_generichash_update(&state, h->digests[tensor - model->tensors], DIGEST_SIZE);
    }
    crypto_generichash_final(&state, digest, size);
}

fx_status fx_model_fingerprint(const fx_model *model, fx_fingerprint *fingerprint,
                               const fx_context *ctx, fx_error *err)
{
    FX_TRY(fx_crypto_start(err));
    hasher h = {.digests = calloc(model->count + 1, DIGEST_SIZE)};
    if (!h.digests)
        return fx_out_of_memory(err);
    fx_status st = hash_model(model, &h, ctx, err);
    fingerprint->checksum = h.checksum;
    hash_index(model, &h, fingerprint->digest, sizeof fingerprint->digest);
    free(h.digests);
    return st;
}

fx_label fx_checksum_label(uint64_t checksum)
{
    return fx_label_printf("%016" PRIx64, checksum);
}

fx_label fx_fingerprint_label(const fx_fingerprint *fingerprint)
{
    fx_label label = fx_checksum_label(fingerprint->checksum);
    size_t used = strlen(label.text);
    sodium_bin2hex(label.text + used, sizeof label.text - used, fingerprint->digest,
                   sizeof fingerprint->digest);
    return label;
}
