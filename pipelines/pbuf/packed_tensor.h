/* What unpack.c learns about each tensor, for decode.c to decode it by. */
#ifndef FX_PIPELINES_PBUF_PACKED_TENSOR_H
#define FX_PIPELINES_PBUF_PACKED_TENSOR_H

#include "core/formats/format.h"
#include "pipelines/pbuf/envelope.h"
#include "pipelines/pbuf/packing.h"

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
    fx_span appendix; /* As stored, until it is opened. */

    fx_compact_file compact; /* The rest is for format version 2. */
    bool note_is_open;
    fx_note note;
    const fx_model *attached; /* The base, once there is one, */
    fx_model *base;           /* and its counterpart. */
    size_t dependents;        /* Differences that it was attached to. */
    uint64_t serial;          /* If there are several: a number that no other model has had. */
    size_t links;             /* Differences from here to a whole model, this one included. */
} fx_packed_state;

extern const fx_model_class fx_packed_model;

/* For a model of that class. */
static inline fx_packed_state *fx_packed_state_of(const fx_model *model)
{
    return model->state;
}

/* Makes `chain` that of the recipe. */
fx_status fx_packed_resume(fx_packed_state *state, const fx_recipe *recipe, fx_error *err);

/* For a tensor in an envelope: what its first stage stored for a chunk, checked and decrypted. */
fx_status fx_packed_read_first_stage(const fx_model *file, const fx_tensor *tensor,
                                     const fx_chain *chain, uint64_t chunk, fx_span *stored,
                                     fx_scratch *scratch, fx_error *err);
/* The chain that a reader of such a tensor holds. */
const fx_chain *fx_packed_chain(const fx_reader *reader);

#endif
