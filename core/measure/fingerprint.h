/* What identifies a model: its names, dtypes, shapes and values, in any order and any format.
 * fx-pbuf(5) gives the construction. */
#ifndef FX_CORE_MEASURE_FINGERPRINT_H
#define FX_CORE_MEASURE_FINGERPRINT_H

#include "core/base/context.h"
#include "core/model/model.h"

/* A model's checksum is the sum of its chunks'. It is ten times as fast as a cryptographic hash,
 * and tells a model from any other that was not forged to match. */
uint64_t fx_chunk_checksum(const fx_tensor *tensor, uint64_t chunk, const void *values);
fx_status fx_model_checksum(const fx_model *model, uint64_t *checksum, const fx_context *ctx,
                            fx_error *err);
/* In hex: the digits that the model's fingerprint starts with. */
fx_label fx_checksum_label(uint64_t checksum);

typedef struct {
    uint8_t bytes[24];
} fx_model_digest;

/* The checksum, and then a cryptographic hash. */
typedef struct fx_fingerprint {
    uint64_t checksum;
    fx_model_digest digest;
} fx_fingerprint;

/* The model has its names indexed. It is read only the first time, and remembers the answer, so it
 * must not change afterwards. */
fx_status fx_model_fingerprint(const fx_model *model, fx_fingerprint *fingerprint,
                               const fx_context *ctx, fx_error *err);
fx_status fx_model_has_digest(const fx_model *model, const fx_model_digest *digest, bool *has,
                              const fx_context *ctx, fx_error *err);
/* 64 hex digits. */
fx_label fx_fingerprint_label(const fx_fingerprint *fingerprint);

/* Takes a fingerprint in a walk that has other work to do. Hash the chunks on any thread, and add
 * those of each tensor in order. Starts as {0}; release it even after a failure. */
typedef struct {
    uint64_t checksum;
    uint8_t digest[32];
} fx_chunk_hash;

typedef struct {
    const fx_model *model;
    uint64_t checksum;
    uint8_t (*tensors)[32]; /* The digest of each, so far. */
} fx_hasher;

fx_status fx_hasher_init(fx_hasher *hasher, const fx_model *model, fx_error *err);
fx_chunk_hash fx_hash_chunk(const fx_tensor *tensor, uint64_t chunk, const void *values);
/* `position` is that of the tensor in the hasher's model. */
void fx_hasher_add(fx_hasher *hasher, size_t position, const fx_chunk_hash *hash);
/* The model remembers the result, for fx_model_fingerprint. */
fx_status fx_hasher_finish(const fx_hasher *hasher, fx_error *err);
void fx_hasher_release(fx_hasher *hasher);

#endif
