/* Writes format version 2. */
#include "pipelines/pbuf/compact.h"

#include "core/model/ties.h"
#include "pipelines/pbuf/packer.h"

void fx_compact_index_tensor(fx_buf *index, const fx_tensor *tensor, int32_t round, unsigned kind,
                             fx_span table)
{
    fx_buf_append(index, tensor->name, strlen(tensor->name) + 1);
    fx_buf_number(index, (uint32_t)round, 4);
    fx_buf_number(index, kind, 1);
    fx_buf_number(index, tensor->rank, 1);
    fx_buf_append(index, tensor->shape, tensor->rank * sizeof *tensor->shape);
    fx_buf_number(index, table.size, 4);
    fx_buf_append(index, table.data, table.size);
}

size_t fx_compact_overhead(const fx_tensor *tensor)
{
    enum { FIELDS = 26 }; /* Tags, lengths, the round, the mark, the kind and the table's size. */
    return FIELDS + strlen(tensor->name) + 2 * tensor->rank;
}

static void put_opening(fx_compact_writer *w)
{
    fx_buf_varint(&w->edge, w->model->count);
    unsigned digests = (w->base.is_bound ? FX_COMPACT_BOUND : 0) |
                       (w->base.states_result ? FX_COMPACT_STATES_RESULT : 0);
    fx_buf_number(&w->edge, digests + w->base.exists + w->base.has_round, 1);
    if (w->base.has_round)
        fx_buf_varint(&w->edge, (uint32_t)w->base.round);
    fx_buf_varint(&w->edge, w->recipe.size);
    fx_buf_append(&w->edge, w->recipe.data, w->recipe.size);
    fx_buf_append(&w->index, w->edge.data, w->edge.size);
}

static fx_status put_closing(fx_compact_writer *w, fx_error *err)
{
    uint8_t plain[2 * sizeof(fx_fingerprint) + FX_MAX_SUBJECT],
        coded[sizeof plain + FX_CODEC_GROWTH];
    fx_span subject = w->note.subject;
    if (subject.size > FX_MAX_SUBJECT)
        return fx_fail(err, FX_ERR_USAGE, "the subject is longer than the limit of %d bytes",
                       FX_MAX_SUBJECT);
    fx_store(plain, w->note.base_checksum, 8);
    fx_store(plain + 8, w->note.checksum, 8);
    uint8_t *end = plain + 16;
    if (w->base.is_bound)
        end = mempcpy(end, &w->note.base_digest, sizeof w->note.base_digest);
    if (w->base.states_result)
        end = mempcpy(end, &w->note.digest, sizeof w->note.digest);
    if (subject.size)
        end = mempcpy(end, subject.data, subject.size);

    FX_TRY(fx_envelope_check_head(w->recipe.size, err));
    FX_TRY(fx_buf_check(&w->index, err));
    fx_room note = {coded, 0, sizeof coded};
    fx_coding coding = {.position = (uint32_t)w->model->count,
                        .index = FX_CLOSING_NOTE,
                        .binding = fx_buf_span(&w->index)};
    FX_TRY(fx_chain_seal(w->chain, coding, (fx_span){plain, (size_t)(end - plain)}, &note, err));
    fx_buf_append(&w->edge, note.data, note.size);
    fx_buf_number(&w->edge, note.size, 2);
    w->seal = fx_envelope_seal(coding.binding, (fx_span){note.data, note.size});
    fx_buf_number(&w->edge, w->seal, 8);
    return FX_OK;
}

static fx_status put_tail(fx_compact_writer *w, const fx_chunk *chunk, unsigned kind, fx_error *err)
{
    FX_TRY(fx_buf_check(&w->table, err));
    fx_compact_index_tensor(&w->index, chunk->tensor, w->model->round, kind,
                            fx_buf_span(&w->table));
    fx_buf_append(&w->edge, w->table.data, w->table.size);
    if (w->table.size >= FX_COMPACT_LONG_TABLE)
        fx_buf_number(&w->edge, w->table.size, 4);
    fx_buf_number(&w->edge, FX_MIN(w->table.size, (size_t)FX_COMPACT_LONG_TABLE), 1);
    return chunk->position + 1 == w->model->count ? put_closing(w, err) : FX_OK;
}

static fx_status begin_record(const fx_compact_writer *w, const fx_tensor *tensor, uint64_t size,
                              fx_error *err)
{
    fx_draft d;
    fx_draft_start(&d, tensor, w->model->round);
    fx_draft_mark(&d, FX_COMPACT_VERSION);
    d.record.size = size;
    d.record.untagged = true;
    return w->sink->begin(w->sink, &d.record, err);
}

/* `edge` gathers what comes before the chunk, and then what comes after it. */
fx_status fx_compact_write(fx_compact_writer *w, const fx_chunk *chunk, bool against_base,
                           fx_span stored, uint64_t checksum, fx_error *err)
{
    size_t first = fx_first_twin(w->twins, chunk->position);
    unsigned kind = chunk->tensor->dtype | (first != chunk->position ? FX_COMPACT_TIED
                                            : against_base           ? FX_COMPACT_AGAINST_BASE
                                                                     : 0);
    w->edge.size = 0;
    if (chunk->index == 0) {
        w->table.size = w->skipped = 0;
        if (chunk->position == 0)
            put_opening(w);
        fx_buf_number(&w->edge, kind, 1);
        if (kind & FX_COMPACT_TIED)
            fx_buf_varint(&w->table, first);
    }
    size_t before = w->edge.size;
    if (stored.size) {
        fx_buf_varint(&w->table, w->skipped);
        fx_buf_varint(&w->table, stored.size);
        fx_buf_number(&w->table, checksum, 4);
    }
    w->skipped = stored.size ? 0 : w->skipped + 1;
    if (chunk->last)
        FX_TRY(put_tail(w, chunk, kind, err));
    FX_TRY(fx_buf_check(&w->edge, err));

    if (chunk->index == 0)
        FX_TRY(begin_record(w, chunk->tensor,
                            chunk->last ? w->edge.size + stored.size : FX_SIZE_UNKNOWN, err));
    FX_TRY(w->sink->write(w->sink, w->edge.data, before, err));
    FX_TRY(w->sink->write(w->sink, stored.data, stored.size, err));
    FX_TRY(w->sink->write(w->sink, w->edge.data + before, w->edge.size - before, err));
    return chunk->last ? w->sink->end(w->sink, err) : FX_OK;
}

void fx_compact_writer_release(fx_compact_writer *writer)
{
    fx_buf_release(&writer->index);
    fx_buf_release(&writer->table);
    fx_buf_release(&writer->edge);
}
