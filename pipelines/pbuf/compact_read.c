/* Reads format version 2: each record from both of its ends, which leaves its chunks between. */
#include "pipelines/pbuf/compact.h"

/* In bytes. An entry of the table is two varints and a checksum. */
enum { SHORTEST_ENTRY = 6, LONGEST_ENTRY = 10 };
/* The most that the opening takes besides the recipe. */
enum { OPENING_FIELDS = 16 };

typedef struct {
    const fx_input *input;
    fx_arena *arena;
    uint64_t start, end; /* What is left of the record. */
    fx_error *err;
} record_reader;

static fx_status malformed(const record_reader *r)
{
    return fx_envelope_misfit(r->err);
}

static fx_status read_span(record_reader *r, uint64_t offset, uint64_t size, fx_span *bytes)
{
    uint8_t *memory = fx_arena_alloc(r->arena, size, 1);
    if (!memory)
        return fx_out_of_memory(r->err);
    *bytes = (fx_span){memory, size};
    return fx_input_read(r->input, offset, memory, size, r->err);
}

static fx_status take_last(record_reader *r, uint64_t size, uint64_t limit, fx_span *bytes)
{
    if (size > FX_MIN(r->end - r->start, limit))
        return malformed(r);
    r->end -= size;
    return read_span(r, r->end, size, bytes);
}

static fx_status take_last_number(record_reader *r, size_t width, uint64_t *number)
{
    if (width > r->end - r->start)
        return malformed(r);
    r->end -= width;
    *number = 0;
    return fx_input_read(r->input, r->end, number, width, r->err);
}

static fx_status take_opening(record_reader *r, fx_compact_file *file, uint32_t tensors)
{
    fx_span bytes;
    FX_TRY(read_span(r, r->start,
                     FX_MIN(r->end - r->start, (uint64_t)OPENING_FIELDS + FX_ENVELOPE_MAX_HEAD),
                     &bytes));
    fx_cursor rest = fx_cursor_over(bytes);
    uint64_t total = fx_take_varint(&rest), flags = fx_take_number(&rest, 1);
    uint64_t base = flags & ~(uint64_t)(FX_COMPACT_BOUND | FX_COMPACT_STATES_RESULT);
    file->base = (fx_base_outline){.exists = base > 0,
                                   .has_round = base > 1,
                                   .is_bound = flags & FX_COMPACT_BOUND,
                                   .states_result = flags & FX_COMPACT_STATES_RESULT};
    file->base.round = file->base.has_round ? (int32_t)fx_take_varint(&rest) : 0;
    file->recipe = fx_take(&rest, fx_take_varint(&rest));
    if (rest.overrun || base > 2 || (flags && !base))
        return fx_reject(r->err, "its opening is malformed, or the file's first tensor is lost");
    FX_TRY(fx_envelope_check_total(total, tensors, r->err));
    fx_buf_append(&file->index, bytes.data, bytes.size - rest.left);
    r->start += bytes.size - rest.left;
    return FX_OK;
}

static fx_status take_closing(record_reader *r, fx_compact_file *file, uint64_t *seal)
{
    uint64_t size;
    FX_TRY(take_last_number(r, 8, seal));
    FX_TRY(take_last_number(r, 2, &size));
    return take_last(r, size, UINT16_MAX, &file->coded_note);
}

static fx_status take_table(record_reader *r, const fx_tensor *tensor, fx_span *table)
{
    uint64_t size;
    FX_TRY(take_last_number(r, 1, &size));
    if (size == FX_COMPACT_LONG_TABLE)
        FX_TRY(take_last_number(r, 4, &size));
    return take_last(r, size, fx_tensor_chunks(tensor) * LONGEST_ENTRY, table);
}

static fx_status list_chunks(record_reader *r, fx_span table, const fx_tensor *tensor,
                             fx_envelope *envelope)
{
    fx_stored_chunk *chunks = FX_NEW(r->arena, fx_stored_chunk, table.size / SHORTEST_ENTRY);
    if (!chunks)
        return fx_out_of_memory(r->err);
    uint64_t total = fx_tensor_chunks(tensor), next = 0;
    for (fx_cursor rest = fx_cursor_over(table); rest.left;) {
        uint64_t skipped = fx_take_varint(&rest), size = fx_take_varint(&rest),
                 checksum = fx_take_number(&rest, 4);
        if (rest.overrun || skipped >= total - next)
            return malformed(r);
        next += skipped;
        if (size == 0 || size > r->end - r->start ||
            size > fx_difference_bound(fx_chunk_size(tensor, next)))
            return malformed(r);
        chunks[envelope->chunk_count++] =
            (fx_stored_chunk){r->start, (uint32_t)size, (uint32_t)next++, checksum};
        r->start += size;
    }
    envelope->chunks = chunks;
    bool is_complete = envelope->against_base || envelope->chunk_count == total;
    return is_complete && r->start == r->end ? FX_OK : malformed(r);
}

static fx_status take_twin(const record_reader *r, fx_span table, fx_envelope *envelope)
{
    fx_cursor rest = fx_cursor_over(table);
    uint64_t twin = fx_take_varint(&rest);
    if (rest.overrun || rest.left || r->start != r->end || envelope->against_base ||
        twin >= envelope->place.position)
        return fx_reject(r->err, "its tie to an earlier tensor is malformed");
    envelope->twin = (uint32_t)twin;
    return FX_OK;
}

static fx_status take_kind(record_reader *r, const fx_compact_file *file, uint8_t *kind)
{
    if (r->start == r->end)
        return malformed(r);
    FX_TRY(fx_input_read(r->input, r->start++, kind, 1, r->err));
    if (*kind & FX_COMPACT_AGAINST_BASE && !file->base.exists)
        return fx_reject(r->err, "it is stored against a base, and the file has none");
    unsigned dtype = *kind % FX_COMPACT_TIED;
    return dtype < FX_DTYPE_COUNT ? FX_OK : fx_too_new(r->err, "dtype", dtype);
}

fx_status fx_compact_read(fx_compact_file *file, fx_envelope *envelope, const fx_input *input,
                          const fx_record *record, fx_tensor *tensor, fx_arena *arena,
                          fx_error *err)
{
    record_reader r = {input, arena, record->offset, record->offset + record->size, err};
    bool is_last = envelope->place.position + 1 == envelope->place.total;
    uint8_t kind;
    fx_span table;
    if (tensor->count > FX_PROTO_MAX_MESSAGE)
        return malformed(&r);
    if (envelope->place.position == 0)
        FX_TRY(take_opening(&r, file, envelope->place.total));
    if (is_last)
        FX_TRY(take_closing(&r, file, &envelope->seal));
    FX_TRY(take_kind(&r, file, &kind));
    tensor->dtype = (fx_dtype)(kind % FX_COMPACT_TIED);
    envelope->version = FX_COMPACT_VERSION;
    envelope->against_base = kind & FX_COMPACT_AGAINST_BASE;
    envelope->is_tied = kind & FX_COMPACT_TIED;
    envelope->recipe = file->recipe;
    FX_TRY(take_table(&r, tensor, &table));
    FX_TRY(envelope->is_tied ? take_twin(&r, table, envelope)
                             : list_chunks(&r, table, tensor, envelope));

    fx_compact_index_tensor(&file->index, tensor, record->round, kind, table);
    FX_TRY(fx_buf_check(&file->index, err));
    if (is_last && envelope->seal != fx_envelope_seal(fx_buf_span(&file->index), file->coded_note))
        return fx_reject(err, "the file's seal is broken: a name, shape, round, header or table of "
                              "chunks was changed, in this tensor or one before it");
    return FX_OK;
}

static void take_digest(fx_cursor *rest, fx_model_digest *digest)
{
    fx_span bytes = fx_take(rest, sizeof *digest);
    if (!rest->overrun)
        memcpy(digest, bytes.data, sizeof *digest);
}

fx_status fx_compact_open_note(const fx_compact_file *file, const fx_chain *chain, size_t tensors,
                               fx_note *note, fx_arena *arena, fx_error *err)
{
    fx_room plain = {fx_arena_alloc(arena, file->coded_note.size, 1), 0, file->coded_note.size};
    if (!plain.data)
        return fx_out_of_memory(err);
    fx_coding coding = {.position = (uint32_t)tensors,
                        .index = FX_CLOSING_NOTE,
                        .binding = fx_buf_span(&file->index)};
    FX_TRY(fx_chain_unseal(chain, coding, file->coded_note, &plain, err));
    fx_cursor rest = fx_cursor_over((fx_span){plain.data, plain.size});
    note->base_checksum = fx_take_number(&rest, 8);
    note->checksum = fx_take_number(&rest, 8);
    if (file->base.is_bound)
        take_digest(&rest, &note->base_digest);
    if (file->base.states_result)
        take_digest(&rest, &note->digest);
    note->subject = fx_take(&rest, rest.left);
    return rest.overrun ? fx_reject(err, "its closing note is malformed") : FX_OK;
}
