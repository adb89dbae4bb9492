/* Binds, seals and reads the envelope around a tensor's chunks. */
#include "pipelines/envelope.h"

#include <xxhash.h>

enum { MAGIC = 0x66786678, FIXED_HEAD_SIZE = 9, MAX_HEAD_SIZE = 1 << 16 };

const fx_metadata fx_envelope_mark = {.ints = (const int32_t[]){MAGIC, FX_ENVELOPE_VERSION},
                                      .int_count = 2};

bool fx_envelope_matches(const fx_record *record)
{
    return record->metadata_count >= 2 && record->metadata[1].int_count >= 2 &&
           record->metadata[1].ints[0] == MAGIC;
}

size_t fx_envelope_bind(fx_buf *binding, const fx_tensor *tensor, int32_t round, fx_place place,
                        fx_span recipe)
{
    fx_buf_number(binding, tensor->dtype, 1);
    fx_buf_number(binding, place.position, 4);
    fx_buf_number(binding, place.total, 4);
    fx_buf_append(binding, recipe.data, recipe.size);

    if (place.total) {
        fx_buf_puts(binding, tensor->name);
        fx_buf_number(binding, strlen(tensor->name), 4);
        fx_buf_number(binding, (uint32_t)round, 4);
    }
    fx_buf_append(binding, tensor->shape, tensor->rank * sizeof *tensor->shape);
    fx_buf_number(binding, tensor->rank, 1);
    fx_buf_number(binding, FX_ENVELOPE_VERSION, 1);
    return FIXED_HEAD_SIZE + recipe.size;
}

uint64_t fx_envelope_checksum(fx_span stored)
{
    return XXH3_64bits(stored.data, stored.size);
}

uint64_t fx_envelope_seal(fx_span binding, fx_span table, uint64_t previous_seal)
{
    return XXH3_64bits_withSeed(table.data, table.size,
                                XXH3_64bits_withSeed(binding.data, binding.size, previous_seal));
}

typedef struct {
    const fx_input *input;
    const fx_record *record;
    fx_tensor *tensor;
    fx_arena *arena;
    fx_buf tail, head, binding;
} envelope_reader;

static fx_status does_not_fit(fx_error *err)
{
    return fx_reject(err, "its table of chunks does not fit its shape and size");
}

/* The head is whatever the chunks and the tail leave over. */
static fx_status read_table_and_head(envelope_reader *r, fx_envelope *envelope, fx_error *err)
{
    uint64_t count = fx_tensor_chunks(r->tensor);
    uint64_t tail_size = count * FX_ENVELOPE_ENTRY_SIZE + FX_ENVELOPE_SEAL_SIZE;
    if (tail_size > r->record->size || r->tensor->count > FX_PROTO_MAX_MESSAGE)
        return does_not_fit(err);
    uint64_t left = r->record->size - tail_size;
    FX_TRY(fx_input_append(r->input, r->record->offset + left, tail_size, &r->tail, err));

    fx_stored_chunk *chunks = FX_NEW(r->arena, fx_stored_chunk, count);
    if (!chunks)
        return fx_out_of_memory(err);
    for (uint64_t i = count; i--;) {
        const uint8_t *entry = r->tail.data + i * FX_ENVELOPE_ENTRY_SIZE;
        uint32_t size = (uint32_t)fx_load(entry, 4);
        if (size > left)
            return does_not_fit(err);
        left -= size;
        chunks[i] = (fx_stored_chunk){r->record->offset + left, size, fx_load(entry + 4, 8)};
    }
    if (left < FIXED_HEAD_SIZE || left > MAX_HEAD_SIZE)
        return does_not_fit(err);
    envelope->chunks = chunks;
    envelope->seal = fx_load(r->tail.data + tail_size - FX_ENVELOPE_SEAL_SIZE, 8);
    return fx_input_append(r->input, r->record->offset, left, &r->head, err);
}

static fx_status read_envelope(envelope_reader *r, fx_envelope *envelope, uint64_t previous_seal,
                               fx_error *err)
{
    int32_t version = r->record->metadata[1].ints[1];
    if (version > FX_ENVELOPE_VERSION)
        return fx_too_new(err, "format version", (unsigned)version);
    if (version < 1)
        return fx_reject(err, "its format version %d does not exist", version);
    FX_TRY(read_table_and_head(r, envelope, err));

    fx_cursor head = fx_cursor_over(fx_buf_span(&r->head));
    unsigned dtype = (unsigned)fx_take_number(&head, 1);
    envelope->place.position = (uint32_t)fx_take_number(&head, 4);
    envelope->place.total = (uint32_t)fx_take_number(&head, 4);
    r->tensor->dtype = (fx_dtype)dtype;
    fx_envelope_bind(&r->binding, r->tensor, r->record->round, envelope->place,
                     (fx_span){head.data, head.left});
    FX_TRY(fx_buf_check(&r->binding, err));

    const uint8_t *kept = fx_arena_copy(r->arena, r->binding.data, r->binding.size);
    if (!kept)
        return fx_out_of_memory(err);
    envelope->binding = (fx_span){kept, r->binding.size};
    envelope->recipe = (fx_span){kept + FIXED_HEAD_SIZE, head.left};
    fx_span table = {r->tail.data, r->tail.size - FX_ENVELOPE_SEAL_SIZE};
    envelope->seal_holds =
        envelope->seal ==
        fx_envelope_seal(envelope->binding, table, envelope->place.total ? previous_seal : 0);
    if (!envelope->seal_holds)
        return FX_OK; /* The caller knows the rest of the file, and can say more exactly why. */

    if (dtype >= FX_DTYPE_COUNT)
        return fx_too_new(err, "dtype", dtype);
    for (uint64_t i = 0; i < fx_tensor_chunks(r->tensor); i++)
        if (envelope->chunks[i].size > fx_chain_bound(fx_chunk_size(r->tensor, i)))
            return does_not_fit(err);
    return FX_OK;
}

fx_status fx_envelope_read(fx_envelope *envelope, const fx_input *input, const fx_record *record,
                           fx_tensor *tensor, uint64_t previous_seal, fx_arena *arena,
                           fx_error *err)
{
    envelope_reader r = {.input = input, .record = record, .tensor = tensor, .arena = arena};
    fx_status st = read_envelope(&r, envelope, previous_seal, err);
    fx_buf_release(&r.tail);
    fx_buf_release(&r.head);
    fx_buf_release(&r.binding);
    return st;
}
