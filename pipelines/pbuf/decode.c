/* Decodes the tensors of a proto. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/model/counterpart.h"
#include "pipelines/coding/low_rank/prediction.h"
#include "pipelines/openfl/layout.h"
#include "pipelines/pbuf/appendix.h"
#include "pipelines/pbuf/difference.h"
#include "pipelines/pbuf/packed_tensor.h"

typedef union {
    fx_layout_reader layout;
    struct {
        fx_reader reader;
        fx_chain *chain;
        fx_reader *base;
        fx_siblings siblings; /* With a base. */
    } coded;
} packed_reader;

static const fx_envelope *envelope_of(const fx_tensor *tensor)
{
    return &((const fx_packed_tensor *)tensor->detail)->envelope;
}

static int compare_to_index(const void *index, const void *entry)
{
    uint64_t wanted = *(const uint64_t *)index, found = ((const fx_stored_chunk *)entry)->index;
    return (wanted > found) - (wanted < found);
}

/* NULL for a chunk that is as in the base. */
static const fx_stored_chunk *find_chunk(const fx_tensor *tensor, uint64_t chunk)
{
    const fx_envelope *envelope = envelope_of(tensor);
    return bsearch(&chunk, envelope->chunks, envelope->chunk_count, sizeof *envelope->chunks,
                   compare_to_index);
}

static fx_coding coding_for(const fx_tensor *tensor, uint64_t chunk, fx_scratch *scratch)
{
    const fx_envelope *envelope = envelope_of(tensor);
    return (fx_coding){.format_version = envelope->version,
                       .tensor = tensor,
                       .position = envelope->place.position,
                       .index = chunk,
                       .binding = envelope->binding,
                       .scratch = scratch};
}

static fx_status fetch(const fx_model *file, const fx_coding *coding, const fx_stored_chunk *where,
                       fx_span *stored, fx_error *err)
{
    /* Always the largest size, so that the buffer is not made anew as chunks vary. */
    uint8_t *bytes = fx_scratch_push(
        coding->scratch, fx_difference_bound(fx_chunk_size(coding->tensor, coding->index)));
    if (!bytes)
        return fx_out_of_memory(err);
    FX_TRY(fx_input_read(&file->input, where->offset, bytes, where->size, err));

    *stored = (fx_span){bytes, where->size};
    uint64_t checksum = fx_envelope_checksum(*stored);
    if ((coding->format_version == FX_COMPACT_VERSION ? (uint32_t)checksum : checksum) !=
        where->checksum)
        return fx_reject(err, "its data is damaged: the checksum does not match");
    return FX_OK;
}

fx_status fx_packed_read_first_stage(const fx_model *file, const fx_tensor *tensor,
                                     const fx_chain *chain, uint64_t chunk, fx_span *stored,
                                     fx_scratch *scratch, fx_error *err)
{
    const fx_stored_chunk *where = find_chunk(tensor, chunk);
    fx_coding coding = coding_for(tensor, chunk, scratch);
    *stored = (fx_span){0};
    if (!where)
        return FX_OK;
    FX_TRY(fetch(file, &coding, where, stored, err));
    return fx_chain_backward_rest(chain, coding, stored, err);
}

const fx_chain *fx_packed_chain(const fx_reader *reader)
{
    return ((const packed_reader *)reader)->coded.chain;
}

static fx_status fetch_sibling(const void *user, uint64_t chunk, fx_span *stored,
                               fx_scratch *scratch, fx_error *err)
{
    const fx_reader *reader = user;
    return fx_packed_read_first_stage(reader->model, reader->tensor, fx_packed_chain(reader), chunk,
                                      stored, scratch, err);
}

/* If there is a base, `values` hold its chunk. */
static fx_status decode_chunk(packed_reader *self, const fx_stored_chunk *where, void *values,
                              fx_scratch *scratch, fx_error *err)
{
    const fx_reader *reader = &self->coded.reader;
    fx_coding coding = coding_for(reader->tensor, where->index, scratch);
    if (self->coded.base) {
        size_t size = fx_chunk_size(reader->tensor, where->index);
        void *base = fx_scratch_push(scratch, size);
        if (!base)
            return fx_out_of_memory(err);
        coding.base = memcpy(base, values, size);
        coding.siblings = &self->coded.siblings;
    }
    fx_span stored;
    FX_TRY(fetch(reader->model, &coding, where, &stored, err));
    return fx_chain_backward(self->coded.chain, coding, stored, values, err);
}

/* The base is read first and in place, so a long chain takes no more memory than a short one. */
static fx_status read_chunk(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                            fx_error *err)
{
    packed_reader *self = (packed_reader *)reader;
    const fx_stored_chunk *where = find_chunk(reader->tensor, chunk);
    if (self->coded.base)
        FX_TRY(fx_reader_read(self->coded.base, chunk, values, scratch, err));
    if (!where)
        return FX_OK;
    fx_status st = decode_chunk(self, where, values, scratch, err);
    st = fx_wrap(err, st, "chunk %" PRIu64 " at byte %" PRIu64, chunk + 1, where->offset);
    return fx_reader_blame(reader, st, err);
}

/* A thread combines the same chunk of every site in turn, so it keeps that of their common base. */
typedef struct {
    uint64_t serial, chunk;
    const fx_tensor *tensor;
    fx_buf values;
} last_chunk;

static void *make_last_chunk(void)
{
    return calloc(1, sizeof(last_chunk));
}

static void destroy_last_chunk(void *last)
{
    fx_buf_release(&((last_chunk *)last)->values);
    free(last);
}

static fx_status read_shared_chunk(fx_reader *reader, uint64_t chunk, void *values,
                                   fx_scratch *scratch, fx_error *err)
{
    static const fx_tool tool = {make_last_chunk, destroy_last_chunk};
    last_chunk *last = fx_scratch_tool(scratch, &tool);
    uint64_t serial = fx_packed_state_of(reader->model)->serial;
    size_t size = fx_chunk_size(reader->tensor, chunk);
    if (!last)
        return fx_out_of_memory(err);
    if (last->serial == serial && last->tensor == reader->tensor && last->chunk == chunk) {
        memcpy(values, last->values.data, size);
        return FX_OK;
    }
    FX_TRY(read_chunk(reader, chunk, values, scratch, err));
    last->serial = last->values.size = 0;
    fx_buf_append(&last->values, values, size);
    FX_TRY(fx_buf_check(&last->values, err));
    *last = (last_chunk){serial, chunk, reader->tensor, last->values};
    return FX_OK;
}

static void release_reader(fx_reader *reader)
{
    packed_reader *self = (packed_reader *)reader;
    fx_chain_drop(self->coded.chain);
    fx_reader_free(self->coded.base);
    fx_factor_cache_free(self->coded.siblings.cache);
}

fx_status fx_packed_resume(fx_packed_state *state, const fx_recipe *recipe, fx_error *err)
{
    if (state->resumed == recipe)
        return FX_OK;
    fx_chain_drop(state->chain);
    state->chain = NULL;
    state->resumed = NULL;
    FX_TRY(fx_chain_resume(&state->chain, recipe, &state->env, err));
    state->resumed = recipe;
    return FX_OK;
}

static fx_status open_base(packed_reader *self, const fx_model *base, fx_error *err)
{
    fx_reader *reader = &self->coded.reader;
    if (!base)
        return fx_report_missing_base(reader->model, err);
    const fx_tensor *tensor = &base->tensors[envelope_of(reader->tensor)->place.position];
    if (!fx_counterpart_exists(tensor))
        return fx_reject(err, "it is stored against a tensor that '%s' lacks", base->path);
    self->coded.siblings = (fx_siblings){fetch_sibling, reader, fx_factor_cache_new()};
    if (!self->coded.siblings.cache)
        return fx_out_of_memory(err);
    return fx_reader_open_source(reader, &self->coded.base, base, tensor, err);
}

static fx_status open_reader(fx_reader *reader, fx_error *err)
{
    packed_reader *self = (packed_reader *)reader;
    fx_packed_state *state = reader->model->state;
    const fx_packed_tensor *packed = reader->tensor->detail;
    if (packed->stage)
        return packed->stage->layout->open(&self->layout, packed->record, err);

    if (state->packing.compact)
        FX_TRY(fx_open_note(reader->model, err));
    FX_TRY(fx_appendix_open(reader->model, err));
    FX_TRY(fx_packed_resume(state, packed->recipe, err));
    self->coded.chain = fx_chain_hold(state->chain);
    reader->read = read_chunk;
    reader->assigns_blame = true; /* A damaged base is no fault of the differences from it. */
    reader->release = release_reader;
    if (packed->envelope.against_base)
        FX_TRY(open_base(self, state->base, err));
    if (state->serial && reader->tensor->count && !reader->sequential)
        reader->read = read_shared_chunk;
    return FX_OK;
}

static void release_state(void *memory)
{
    fx_packed_state *state = memory;
    fx_chain_drop(state->chain);
    fx_model_free(state->base);
    fx_buf_release(&state->compact.index);
}

const fx_model_class fx_packed_model = {
    .reader_size = sizeof(packed_reader), .open = open_reader, .release = release_state};
