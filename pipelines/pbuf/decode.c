/* Decodes the tensors of a proto. */
#include <inttypes.h>

#include "pipelines/openfl/layout.h"
#include "pipelines/pbuf/packed_tensor.h"

typedef union {
    fx_layout_reader layout;
    struct {
        fx_reader reader;
        fx_chain *chain;
    } coded;
} packed_reader;

static fx_status fetch_chunk(fx_reader *reader, uint64_t chunk, fx_span *stored, fx_coding *coding,
                             fx_scratch *scratch, fx_error *err)
{
    const fx_envelope *envelope = &((const fx_packed_tensor *)reader->tensor->detail)->envelope;
    const fx_stored_chunk *where = &envelope->chunks[chunk];
    /* Always the largest size, so that the buffer is not made anew as chunks vary. */
    uint8_t *bytes = fx_scratch_push(scratch, fx_chain_bound(fx_chunk_size(reader->tensor, chunk)));
    if (!bytes)
        return fx_out_of_memory(err);
    FX_TRY(fx_input_read(&reader->model->input, where->offset, bytes, where->size, err));

    *stored = (fx_span){bytes, where->size};
    if (fx_envelope_checksum(*stored) != where->checksum)
        return fx_reject(err, "its data is damaged: the checksum does not match");
    *coding = (fx_coding){.format_version = envelope->version,
                          .tensor = reader->tensor,
                          .position = envelope->place.position,
                          .index = chunk,
                          .binding = envelope->binding,
                          .scratch = scratch};
    return FX_OK;
}

fx_status fx_packed_read_first_stage(fx_reader *reader, uint64_t chunk, fx_span *stored,
                                     fx_scratch *scratch, fx_error *err)
{
    fx_coding coding;
    FX_TRY(fetch_chunk(reader, chunk, stored, &coding, scratch, err));
    return fx_chain_backward_rest(((packed_reader *)reader)->coded.chain, coding, stored, err);
}

static fx_status decode_chunk(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                              fx_error *err)
{
    fx_span stored;
    fx_coding coding;
    FX_TRY(fetch_chunk(reader, chunk, &stored, &coding, scratch, err));
    return fx_chain_backward(((packed_reader *)reader)->coded.chain, coding, stored, values, err);
}

static fx_status read_chunk(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                            fx_error *err)
{
    const fx_packed_tensor *packed = reader->tensor->detail;
    fx_status st = decode_chunk(reader, chunk, values, scratch, err);
    return fx_wrap(err, st, "chunk %" PRIu64 " at byte %" PRIu64, chunk + 1,
                   packed->envelope.chunks[chunk].offset);
}

static void release_reader(fx_reader *reader)
{
    fx_chain_drop(((packed_reader *)reader)->coded.chain);
}

static void forget_chain(void *memory)
{
    fx_packed_state *state = memory;
    fx_chain_drop(state->chain);
    state->chain = NULL;
    state->resumed = NULL;
}

static fx_status open_reader(fx_reader *reader, fx_error *err)
{
    packed_reader *self = (packed_reader *)reader;
    fx_packed_state *state = reader->model->state;
    const fx_packed_tensor *packed = reader->tensor->detail;
    if (packed->stage)
        return packed->stage->layout->open(&self->layout, packed->record, err);

    if (state->resumed != packed->recipe) {
        forget_chain(state);
        FX_TRY(fx_chain_resume(&state->chain, packed->recipe, &state->env, err));
        state->resumed = packed->recipe;
    }
    self->coded.chain = fx_chain_hold(state->chain);
    reader->read = read_chunk;
    reader->release = release_reader;
    return FX_OK;
}

const fx_model_class fx_packed_model = {
    .reader_size = sizeof(packed_reader), .open = open_reader, .release = forget_chain};
