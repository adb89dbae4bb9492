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

/* The checksum, and then a cryptographic hash. */
typedef struct {
    uint64_t checksum;
    uint8_t digest[24];
} fx_fingerprint;

/* The model has its names indexed. */
fx_status fx_model_fingerprint(const fx_model *model, fx_fingerprint *fingerprint,
                               const fx_context *ctx, fx_error *err);
/* 64 hex digits. */
fx_label fx_fingerprint_label(const fx_fingerprint *fingerprint);

#endif
