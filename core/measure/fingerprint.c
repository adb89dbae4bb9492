/* Hashes chunks on all threads, and then their hashes. */
#include "core/measure/fingerprint.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "core/base/xxh3.h"
#include "core/keys/key.h"
#include "core/model/walk.h"

enum { DIGEST_SIZE = sizeof((fx_chunk_hash){0}.digest) };

uint64_t fx_chunk_checksum(const fx_tensor *tensor, uint64_t chunk, const void *values)
{
    uint64_t parts[] = {XXH3_64bits(tensor->name, strlen(tensor->name)), tensor->dtype,
                        XXH3_64bits(tensor->shape, tensor->rank * sizeof *tensor->shape), chunk,
                        XXH3_64bits(values, fx_chunk_size(tensor, chunk))};
    return XXH3_64bits(parts, sizeof parts);
}

fx_chunk_hash fx_hash_chunk(const fx_tensor *tensor, uint64_t chunk, const void *values)
{
    fx_chunk_hash hash = {.checksum = fx_chunk_checksum(tensor, chunk, values)};
    crypto_generichash(hash.digest, DIGEST_SIZE, values, fx_chunk_size(tensor, chunk), NULL, 0);
    return hash;
}

fx_status fx_hasher_init(fx_hasher *hasher, const fx_model *model, fx_error *err)
{
    *hasher = (fx_hasher){model, .tensors = calloc(model->count + 1, sizeof *hasher->tensors)};
    return hasher->tensors ? fx_crypto_start(err) : fx_out_of_memory(err);
}

void fx_hasher_add(fx_hasher *hasher, size_t position, const fx_chunk_hash *hash)
{
    uint8_t pair[2 * DIGEST_SIZE], *so_far = hasher->tensors[position];
    memcpy(mempcpy(pair, so_far, DIGEST_SIZE), hash->digest, DIGEST_SIZE);
    crypto_generichash(so_far, DIGEST_SIZE, pair, sizeof pair, NULL, 0);
    hasher->checksum += hash->checksum;
}

static fx_model_digest hash_index(const fx_hasher *hasher)
{
    const fx_model *model = hasher->model;
    fx_model_digest digest;
    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, sizeof digest.bytes);
    for (size_t i = 0; i < model->count; i++) {
        const fx_tensor *tensor = model->by_name[i];
        const uint8_t form[] = {(uint8_t)tensor->dtype, (uint8_t)tensor->rank};
        crypto_generichash_update(&state, (const uint8_t *)tensor->name, strlen(tensor->name) + 1);
        crypto_generichash_update(&state, form, sizeof form);
        crypto_generichash_update(&state, (const uint8_t *)tensor->shape,
                                  tensor->rank * sizeof *tensor->shape);
        crypto_generichash_update(&state, hasher->tensors[tensor - model->tensors], DIGEST_SIZE);
    }
    crypto_generichash_final(&state, digest.bytes, sizeof digest.bytes);
    return digest;
}

fx_status fx_hasher_finish(const fx_hasher *hasher, fx_error *err)
{
    fx_fingerprint *found = malloc(sizeof *found), *none = NULL;
    if (!found)
        return fx_out_of_memory(err);
    *found = (fx_fingerprint){hasher->checksum, hash_index(hasher)};
    /* Threads share a snapshot, and another may have been first. */
    if (!atomic_compare_exchange_strong(&((fx_model *)hasher->model)->fingerprint, &none, found))
        free(found);
    return FX_OK;
}

void fx_hasher_release(fx_hasher *hasher)
{
    free(hasher->tensors);
}

static fx_status hash_chunk(void *user, fx_chunk *chunk, fx_scratch *scratch, fx_error *err)
{
    (void)user, (void)scratch;
    fx_chunk_hash hash = fx_hash_chunk(chunk->tensor, chunk->index, chunk->values.data);
    fx_buf_append(&chunk->result, &hash, sizeof hash);
    return fx_buf_check(&chunk->result, err);
}

static fx_status add_hash(void *hasher, const fx_chunk *chunk, fx_error *err)
{
    (void)err;
    fx_hasher_add(hasher, chunk->position, (const void *)chunk->result.data);
    return FX_OK;
}

static fx_status hash_model(const fx_model *model, const fx_context *ctx, fx_error *err)
{
    fx_hasher hasher;
    fx_status st = fx_hasher_init(&hasher, model, err);
    if (st == FX_OK)
        st = fx_walk(model, &(fx_visitor){hash_chunk, add_hash, .user = &hasher}, ctx, err);
    if (st == FX_OK)
        st = fx_hasher_finish(&hasher, err);
    fx_hasher_release(&hasher);
    return st;
}

fx_status fx_model_fingerprint(const fx_model *model, fx_fingerprint *fingerprint,
                               const fx_context *ctx, fx_error *err)
{
    if (!model->fingerprint)
        FX_TRY(hash_model(model, ctx, err));
    *fingerprint = *model->fingerprint;
    return FX_OK;
}

fx_status fx_model_has_digest(const fx_model *model, const fx_model_digest *digest, bool *has,
                              const fx_context *ctx, fx_error *err)
{
    fx_fingerprint found;
    FX_TRY(fx_model_fingerprint(model, &found, ctx, err));
    *has = memcmp(&found.digest, digest, sizeof *digest) == 0;
    return FX_OK;
}

static fx_status sum_chunk(void *sum, fx_chunk *chunk, fx_scratch *scratch, fx_error *err)
{
    (void)scratch, (void)err;
    *(_Atomic uint64_t *)sum += fx_chunk_checksum(chunk->tensor, chunk->index, chunk->values.data);
    return FX_OK;
}

fx_status fx_model_checksum(const fx_model *model, uint64_t *checksum, const fx_context *ctx,
                            fx_error *err)
{
    const fx_fingerprint *known = model->fingerprint;
    _Atomic uint64_t sum = known ? known->checksum : 0;
    if (!known)
        FX_TRY(fx_walk(model, &(fx_visitor){sum_chunk, .user = (void *)&sum}, ctx, err));
    *checksum = sum;
    return FX_OK;
}

fx_label fx_checksum_label(uint64_t checksum)
{
    return fx_label_printf("%016" PRIx64, checksum);
}

fx_label fx_fingerprint_label(const fx_fingerprint *fingerprint)
{
    fx_label label = fx_checksum_label(fingerprint->checksum);
    size_t used = strlen(label.text);
    sodium_bin2hex(label.text + used, sizeof label.text - used, fingerprint->digest.bytes,
                   sizeof fingerprint->digest);
    return label;
}
