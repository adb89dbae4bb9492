/* Binds, seals and reads the envelope around a tensor's chunks. */
#include "pipelines/pbuf/envelope.h"

#include <inttypes.h>
#include <sodium.h>

#include "core/base/xxh3.h"

enum { FIXED_HEAD_SIZE = 9 };

bool fx_envelope_matches(const fx_record *record)
{
    return record->metadata_count >= 2 && record->metadata[1].int_count >= 2 &&
           record->metadata[1].ints[0] == FX_ENVELOPE_MAGIC;
}

int32_t fx_envelope_version(const fx_record *record)
{
    return record->metadata[1].ints[1];
}

fx_status fx_envelope_check_total(uint64_t written, size_t found, fx_error *err)
{
    if (written == found)
        return FX_OK;
    return fx_reject(err, "the file was written with %" PRIu64 " tensors and now has %zu: %s",
                     written, found, written > found ? "some are missing" : "some were added");
}

fx_status fx_envelope_check_head(size_t size, fx_error *err)
{
    if (size <= FX_ENVELOPE_MAX_HEAD)
        return FX_OK;
    return fx_reject(err, "its stages' headers take more than the limit of %d bytes",
                     FX_ENVELOPE_MAX_HEAD);
}

/* Not a mere checksum: under encryption, this is what makes the name authentic. */
static void make_label(uint8_t label[static FX_ENVELOPE_LABEL_SIZE], const char *name,
                       int32_t round)
{
    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, FX_ENVELOPE_LABEL_SIZE);
    crypto_generichash_update(&state, (const uint8_t *)&round, sizeof round);
    crypto_generichash_update(&state, (const uint8_t *)name, strlen(name));
    crypto_generichash_final(&state, label, FX_ENVELOPE_LABEL_SIZE);
}

bool fx_envelope_label_holds(const fx_envelope *envelope, const fx_record *record)
{
    uint8_t label[FX_ENVELOPE_LABEL_SIZE];
    make_label(label, record->name, record->round);
    return fx_span_equal(envelope->label, (fx_span){label, sizeof label});
}

static void bind_shape(fx_buf *binding, const fx_tensor *tensor, unsigned version)
{
    fx_buf_append(binding, tensor->shape, tensor->rank * sizeof *tensor->shape);
    fx_buf_number(binding, tensor->rank, 1);
    fx_buf_number(binding, version, 1);
}

size_t fx_envelope_bind(fx_buf *binding, const fx_tensor *tensor, int32_t round, fx_place place,
                        fx_span recipe)
{
    size_t start = binding->size;
    fx_buf_number(binding, tensor->dtype, 1);
    fx_buf_number(binding, place.position, 4);
    fx_buf_number(binding, place.total, 4);
    if (place.total) {
        uint8_t label[FX_ENVELOPE_LABEL_SIZE];
        make_label(label, tensor->name, round);
        fx_buf_append(binding, label, sizeof label);
    }
    fx_buf_append(binding, recipe.data, recipe.size);
    size_t head_size = binding->size - start;
    bind_shape(binding, tensor, FX_ENVELOPE_VERSION);
    return head_size;
}

uint64_t fx_envelope_checksum(fx_span stored)
{
    return XXH3_64bits(stored.data, stored.size);
}

uint64_t fx_envelope_seal(fx_span binding, fx_span table_and_link)
{
    return XXH3_64bits_withSeed(table_and_link.data, table_and_link.size,
                                fx_envelope_checksum(binding));
}

typedef struct {
    const fx_input *input;
    const fx_record *record;
    fx_tensor *tensor;
    fx_arena *arena;
    fx_buf tail, binding;
} envelope_reader;

/* The head is whatever the chunks and the tail leave over. */
static fx_status read_table_and_head(envelope_reader *r, fx_envelope *envelope, fx_error *err)
{
    uint64_t count = fx_tensor_chunks(r->tensor);
    uint64_t tail_size = count * FX_ENVELOPE_ENTRY_SIZE + FX_ENVELOPE_END_SIZE;
    if (tail_size > r->record->size || r->tensor->count > FX_PROTO_MAX_MESSAGE)
        return fx_envelope_misfit(err);
    uint64_t left = r->record->size - tail_size;
    FX_TRY(fx_input_append(r->input, r->record->offset + left, tail_size, &r->tail, err));

    fx_stored_chunk *chunks = FX_NEW(r->arena, fx_stored_chunk, count);
    if (!chunks)
        return fx_out_of_memory(err);
    for (uint64_t i = count; i--;) {
        const uint8_t *entry = r->tail.data + i * FX_ENVELOPE_ENTRY_SIZE;
        uint32_t size = (uint32_t)fx_load(entry, 4);
        if (size > left)
            return fx_envelope_misfit(err);
        left -= size;
        chunks[i] =
            (fx_stored_chunk){r->record->offset + left, size, (uint32_t)i, fx_load(entry + 4, 8)};
    }
    if (left < FIXED_HEAD_SIZE || left > FX_ENVELOPE_MAX_HEAD)
        return fx_envelope_misfit(err);
    envelope->chunks = chunks;
    envelope->chunk_count = count;
    envelope->link = fx_load(r->tail.data + tail_size - FX_ENVELOPE_END_SIZE, 8);
    envelope->seal = fx_load(r->tail.data + tail_size - 8, 8);
    return fx_input_append(r->input, r->record->offset, left, &r->binding, err);
}

static fx_status read_envelope(envelope_reader *r, fx_envelope *envelope, fx_error *err)
{
    int32_t version = fx_envelope_version(r->record);
    if (version > FX_NEWEST_FORMAT)
        return fx_too_new(err, "format version", (unsigned)version);
    if (version < 1)
        return fx_reject(err, "its format version %d does not exist", version);
    envelope->version = (unsigned)version;
    FX_TRY(read_table_and_head(r, envelope, err));

    size_t head_size = r->binding.size;
    bind_shape(&r->binding, r->tensor, envelope->version);
    FX_TRY(fx_buf_check(&r->binding, err));
    const uint8_t *kept = fx_arena_copy(r->arena, r->binding.data, r->binding.size);
    if (!kept)
        return fx_out_of_memory(err);
    envelope->binding = (fx_span){kept, r->binding.size};
    if (envelope->seal !=
        fx_envelope_seal(envelope->binding, (fx_span){r->tail.data, r->tail.size - 8}))
        return fx_reject(err,
                         "its seal is broken: its shape, header or table of chunks was changed");

    fx_cursor head = fx_cursor_over((fx_span){kept, head_size});
    unsigned dtype = (unsigned)fx_take_number(&head, 1);
    envelope->place.position = (uint32_t)fx_take_number(&head, 4);
    envelope->place.total = (uint32_t)fx_take_number(&head, 4);
    envelope->label = fx_take(&head, envelope->place.total ? FX_ENVELOPE_LABEL_SIZE : 0);
    envelope->recipe = fx_take(&head, head.left);
    if (dtype >= FX_DTYPE_COUNT)
        return fx_too_new(err, "dtype", dtype);
    r->tensor->dtype = (fx_dtype)dtype;
    for (size_t i = 0; i < envelope->chunk_count; i++)
        if (envelope->chunks[i].size > fx_chain_bound(fx_chunk_size(r->tensor, i)))
            return fx_envelope_misfit(err);
    return FX_OK;
}

fx_status fx_envelope_read(fx_envelope *envelope, const fx_input *input, const fx_record *record,
                           fx_tensor *tensor, fx_arena *arena, fx_error *err)
{
    envelope_reader r = {.input = input, .record = record, .tensor = tensor, .arena = arena};
    fx_status st = read_envelope(&r, envelope, err);
    fx_buf_release(&r.tail);
    fx_buf_release(&r.binding);
    return st;
}
