/* Visits every chunk of a model through the worker pool: the one loop behind all model commands. */
#ifndef FX_CORE_MODEL_WALK_H
#define FX_CORE_MODEL_WALK_H

#include "core/base/context.h"
#include "core/model/model.h"

typedef struct {
    const fx_tensor *tensor, *peer;
    size_t position; /* Of the tensor in the model. */
    uint64_t index;  /* Of the chunk in the tensor. */
    bool last;
    size_t count;
    fx_span values, peer_values, second_peer_values;
    fx_reader *reader; /* During `work`: the tensor's, or NULL if that is sequential. */
    fx_buf result;     /* Empty at first; carries whatever `work` makes to `finish`. */
} fx_chunk;

typedef struct {
    /* Optional. Runs on many chunks at once. */
    fx_status (*work)(void *user, fx_chunk *chunk, fx_scratch *scratch, fx_error *err);
    /* Optional. Runs on one chunk at a time, in order. */
    fx_status (*finish)(void *user, const fx_chunk *chunk, fx_error *err);
    void *user;
    /* Optional, each. Other models with tensors of the same shapes, read alongside. */
    const fx_model *peer, *second_peer;
} fx_visitor;

fx_status fx_walk(const fx_model *model, const fx_visitor *visitor, const fx_context *ctx,
                  fx_error *err);
/* Only the tensors from `first` up to `end`. Progress is that of the whole model. */
fx_status fx_walk_part(const fx_model *model, size_t first, size_t end, const fx_visitor *visitor,
                       const fx_context *ctx, fx_error *err);

#endif
