/* What unpack.c learns about each tensor, for decode.c to decode it by. */
#ifndef FX_PIPELINES_PBUF_PACKED_TENSOR_H
#define FX_PIPELINES_PBUF_PACKED_TENSOR_H

#include "pipelines/pbuf/envelope.h"
#include "pipelines/pbuf/unpack.h"

/* A tensor's `detail`. */
typedef struct {
    const fx_record *record;
    const fx_stage *stage;   /* For OpenFL's layouts; else NULL, and the next two are set. */
    const fx_recipe *recipe; /* Neighbours with the same one share it. */
    fx_envelope envelope;
} fx_packed_tensor;

/* The model's `state`. */
typedef struct {
    fx_packing packing;
    fx_codec_env env;
    const fx_recipe *resumed; /* Unwrapping a key is slow, so the latest chain is kept. */
    fx_chain *chain;
} fx_packed_state;

extern const fx_model_class fx_packed_model;

/* For a tensor in an envelope: what its first stage stored for a chunk, checked and decrypted. */
fx_status fx_packed_read_first_stage(fx_reader *reader, uint64_t chunk, fx_span *stored,
                                     fx_scratch *scratch, fx_error *err);

#endif
