/* The target for format version 2. An input is a whole file. As a forger would, this makes its
 * seals and its chunks' checksums right. It then reads a difference over a base that has all of its
 * tensors, and a residual or an optimizer's state as the next round would. */
#include "pipelines/pbuf/appendix.h"
#include "pipelines/pbuf/difference.h"
#include "pipelines/pbuf/packed_tensor.h"
#include "tests/fuzz/fuzz.h"

enum { SEAL_SIZE = 8, CHECKSUM_SIZE = 4, LARGEST_BASE_TENSOR = 1 << 19, LARGEST_STATE = 1 << 19 };

/* The places of what ends with a seal. */
typedef struct {
    fx_extent last_tensor, appendix;
} sealed_parts;

/* Leaves a model to free, even if it fails. */
static fx_status open_file(fx_span file, fx_model **model, sealed_parts *parts, fx_error *err)
{
    fx_record *records;
    size_t count;
    *model = fuzz_model_over(file);
    FX_TRY(
        fx_proto_read(&(*model)->input, &(*model)->arena, &records, &count, &parts->appendix, err));
    if (count)
        parts->last_tensor = (fx_extent){records[count - 1].offset, records[count - 1].size};
    return fx_unpack(*model, records, count, false, fuzz_options(), err);
}

static void put_seal(fx_buf *file, fx_extent part, uint64_t seal)
{
    fx_store(file->data + part.offset + part.size - SEAL_SIZE, seal, SEAL_SIZE);
}

/* A reader has gathered the whole index by the time that it refuses the seal. */
static void mend_seal(fx_buf *file)
{
    fx_model *model;
    sealed_parts parts = {0};
    fx_error err = {0};
    fuzz_accepts(open_file(fx_buf_span(file), &model, &parts, &err), &err);
    const fx_packed_state *state = model->state;
    if (state && state->compact.coded_note.data)
        put_seal(file, parts.last_tensor,
                 fx_envelope_seal(fx_buf_span(&state->compact.index), state->compact.coded_note));
    fx_model_free(model);
}

/* The table follows the last chunk. */
static void mend_table(fx_buf *file, const fx_envelope *envelope)
{
    const fx_stored_chunk *last = &envelope->chunks[envelope->chunk_count - 1];
    fx_cursor rest = fx_cursor_over(fx_buf_span(file));
    fx_take(&rest, last->offset + last->size);
    for (const fx_stored_chunk *chunk = envelope->chunks; chunk <= last; chunk++) {
        fx_take_varint(&rest);
        fx_take_varint(&rest);
        fx_store(file->data + file->size - rest.left,
                 fx_envelope_checksum((fx_span){file->data + chunk->offset, chunk->size}),
                 CHECKSUM_SIZE);
        fx_take(&rest, CHECKSUM_SIZE);
    }
}

static void mend_tables(fx_buf *file)
{
    fx_model *model;
    fx_error err = {0};
    bool opens = fuzz_accepts(open_file(fx_buf_span(file), &model, &(sealed_parts){0}, &err), &err);
    for (size_t i = 0; opens && fx_packing_of(model)->compact && i < model->count; i++) {
        const fx_packed_tensor *packed = model->tensors[i].detail;
        if (packed->envelope.chunk_count && !packed->envelope.is_tied)
            mend_table(file, &packed->envelope);
    }
    fx_model_free(model);
}

/* Its seal goes on from that of the last tensor. */
static void mend_appendix(fx_buf *file, const fx_model *model, fx_extent appendix)
{
    if (appendix.size < SEAL_SIZE || !model->count)
        return;
    const fx_packed_tensor *last = model->tensors[model->count - 1].detail;
    fx_span before = {(const uint8_t *)&last->envelope.seal, SEAL_SIZE};
    fx_span stored = {file->data + appendix.offset, appendix.size - SEAL_SIZE};
    put_seal(file, appendix, fx_envelope_seal(before, stored));
}

static fx_model *base_for(const fx_model *model, fx_error *err)
{
    static uint8_t values[LARGEST_BASE_TENSOR];
    for (size_t i = 0; !values[sizeof values - 1] && i < sizeof values; i++)
        values[i] = (uint8_t)(i * i / 7 | 1);

    fx_model *base = fuzz_model_over((fx_span){values, sizeof values});
    for (const fx_tensor *t = model->tensors; t < model->tensors + model->count; t++) {
        fx_tensor like = {.name = t->name, .dtype = t->dtype, .rank = t->rank, .shape = t->shape};
        if (fx_tensor_size(t) <= sizeof values)
            promise(fx_model_add(base, &like, err) == FX_OK);
    }
    promise(fx_model_index_names(base, err) == FX_OK);
    return base;
}

void fuzz_compact(fx_span input)
{
    fx_buf file = {0};
    fx_buf_append(&file, input.data, input.size);
    mend_seal(&file);
    mend_tables(&file);
    mend_seal(&file);

    fx_model *model, *base = NULL;
    fx_error err = {0};
    sealed_parts parts = {0};
    fx_status st = open_file(fx_buf_span(&file), &model, &parts, &err);
    if (st == FX_OK) {
        mend_appendix(&file, model, parts.appendix);
        st = fx_appendix_read(model, parts.appendix, &err);
    }
    if (st == FX_OK)
        st = fx_model_index_names(model, &err);
    if (st == FX_OK && fx_model_values(model) <= LARGEST_STATE)
        fuzz_take_up_state(model);
    if (st == FX_OK && fx_is_difference(model)) {
        base = base_for(model, &err);
        st = fx_attach_base(model, base, &err);
    }
    fuzz_read_model(model, st, &err);
    fx_model_free(base);
    fx_buf_release(&file);
}
