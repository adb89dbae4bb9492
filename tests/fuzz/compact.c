/* The target for format version 2. An input is a whole file. As a forger would, this makes its seal
 * and its chunks' checksums right, and then reads it over a base that has all of its tensors. */
#include "pipelines/pbuf/difference.h"
#include "pipelines/pbuf/packed_tensor.h"
#include "tests/fuzz/fuzz.h"

enum { SEAL_SIZE = 8, CHECKSUM_SIZE = 4, LARGEST_BASE_TENSOR = 1 << 19 };

/* Leaves a model to free, even if it fails. */
static fx_status open_file(fx_span file, fx_model **model, fx_record *last, fx_error *err)
{
    fx_record *records;
    size_t count;
    promise(fx_model_new(model, "/absent/fuzzed", err) == FX_OK);
    (*model)->input = fx_input_over(file);
    FX_TRY(
        fx_proto_read(&(*model)->input, &(*model)->arena, &records, &count, &(fx_extent){0}, err));
    if (count)
        *last = records[count - 1];
    return fx_unpack(*model, records, count, false, fuzz_options(), err);
}

/* A reader has gathered the whole index by the time that it refuses the seal. */
static void mend_seal(fx_buf *file)
{
    fx_model *model;
    fx_record last = {0};
    fx_error err = {0};
    fuzz_accepts(open_file(fx_buf_span(file), &model, &last, &err), &err);
    const fx_packed_state *state = model->state;
    if (state && state->compact.coded_note.data)
        fx_store(file->data + last.offset + last.size - SEAL_SIZE,
                 fx_envelope_seal(fx_buf_span(&state->compact.index), state->compact.coded_note),
                 SEAL_SIZE);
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
    bool opens = fuzz_accepts(open_file(fx_buf_span(file), &model, &(fx_record){0}, &err), &err);
    for (size_t i = 0; opens && fx_packing_of(model)->compact && i < model->count; i++) {
        const fx_packed_tensor *packed = model->tensors[i].detail;
        if (packed->envelope.chunk_count)
            mend_table(file, &packed->envelope);
    }
    fx_model_free(model);
}

static fx_model *base_for(const fx_model *model, fx_error *err)
{
    static uint8_t values[LARGEST_BASE_TENSOR];
    for (size_t i = 0; !values[sizeof values - 1] && i < sizeof values; i++)
        values[i] = (uint8_t)(i * i / 7 | 1);

    fx_model *base;
    promise(fx_model_new(&base, "/absent/base", err) == FX_OK);
    base->input = fx_input_over((fx_span){values, sizeof values});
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
    fx_status st = open_file(fx_buf_span(&file), &model, &(fx_record){0}, &err);
    if (st == FX_OK && fx_is_difference(model)) {
        base = base_for(model, &err);
        st = fx_attach_base(model, base, &err);
    }
    fuzz_read_model(model, st, &err);
    fx_model_free(base);
    fx_buf_release(&file);
}
