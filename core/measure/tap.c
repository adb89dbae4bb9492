/* Hashes each chunk the first time that it passes, in any order and on any thread. */
#include "core/measure/tap.h"

#include <stdatomic.h>

#include "core/model/walk.h"

typedef struct {
    atomic_bool has_passed;
    fx_chunk_hash hash;
} tapped_chunk;

typedef struct {
    const fx_model *source;
    tapped_chunk **chunks; /* Of each tensor. */
} tap_state;

static fx_status read_chunk(fx_reader *reader, uint64_t index, void *values, fx_scratch *scratch,
                            fx_error *err)
{
    const tap_state *state = reader->model->state;
    tapped_chunk *chunk = &state->chunks[reader->tensor - reader->model->tensors][index];
    FX_TRY(fx_reader_read(reader->source, index, values, scratch, err));
    if (!atomic_exchange(&chunk->has_passed, true))
        chunk->hash = fx_hash_chunk(reader->tensor, index, values);
    return FX_OK;
}

static fx_status open_reader(fx_reader *reader, fx_error *err)
{
    const fx_model *source = ((const tap_state *)reader->model->state)->source;
    reader->read = read_chunk;
    return fx_reader_open_source(reader, &reader->source, source,
                                 &source->tensors[reader->tensor - reader->model->tensors], err);
}

static const fx_model_class tap_class = {.open = open_reader, .is_derived = true};

fx_status fx_tap_new(fx_model **tap, const fx_model *source, fx_error *err)
{
    FX_TRY(fx_model_new(tap, source->path, err));
    fx_model *model = *tap;
    tapped_chunk **chunks = FX_NEW(&model->arena, tapped_chunk *, source->count);
    model->class = &tap_class;
    model->state = fx_arena_copy(&model->arena, &(tap_state){source, chunks}, sizeof(tap_state));
    if (!chunks || !model->state)
        return fx_out_of_memory(err);
    for (size_t t = 0; t < source->count; t++) {
        chunks[t] = FX_NEW(&model->arena, tapped_chunk, fx_tensor_chunks(&source->tensors[t]));
        FX_TRY(chunks[t] ? fx_model_add(model, &source->tensors[t], err) : fx_out_of_memory(err));
    }
    return fx_model_index_names(model, err);
}

static bool has_passed(const fx_model *tap, size_t tensor)
{
    const tap_state *state = tap->state;
    for (uint64_t i = 0; i < fx_tensor_chunks(&tap->tensors[tensor]); i++)
        if (!state->chunks[tensor][i].has_passed)
            return false;
    return true;
}

static fx_status read_the_rest(const fx_model *tap, const fx_context *ctx, fx_error *err)
{
    for (size_t first = 0, end = 0; first < tap->count; first = ++end) {
        while (end < tap->count && !has_passed(tap, end))
            end++;
        if (first < end)
            FX_TRY(fx_walk_part(tap, first, end, &(fx_visitor){0}, ctx, err));
    }
    return FX_OK;
}

fx_status fx_tap_finish(const fx_model *tap, const fx_context *ctx, fx_error *err)
{
    const tap_state *state = tap->state;
    FX_TRY(read_the_rest(tap, ctx, err));
    fx_hasher hasher;
    fx_status st = fx_hasher_init(&hasher, state->source, err);
    for (size_t t = 0; st == FX_OK && t < tap->count; t++)
        for (uint64_t i = 0; i < fx_tensor_chunks(&tap->tensors[t]); i++)
            fx_hasher_add(&hasher, t, &state->chunks[t][i].hash);
    if (st == FX_OK)
        st = fx_hasher_finish(&hasher, err);
    fx_hasher_release(&hasher);
    return st;
}
