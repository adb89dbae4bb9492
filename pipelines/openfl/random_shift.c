/* RandomShiftPipeline: adds noise to each value and stores the noise beside it. It hides nothing,
 * and the sum's rounding loses up to 2e-6, though OpenFL calls it lossless. */
#include <inttypes.h>

#include "core/kernels/kernels.h"
#include "pipelines/openfl/layout.h"

enum { SEED };

static const fx_setting settings[] = {
    [SEED] = {"seed", FX_SETTING_INTEGER, 0, 0x1p53, 0, .help = "of the shifts"},
};

/* Both entries hold the shape. */
static bool matches(const fx_record *record)
{
    const fx_metadata *first = &record->metadata[0], *second = &record->metadata[1];
    return second->pair_count == 0 && second->int_count == first->int_count &&
           memcmp(first->ints, second->ints, first->int_count * sizeof(int32_t)) == 0;
}

static fx_status check(const fx_record *record, const fx_tensor *tensor, fx_step *step,
                       fx_error *err)
{
    const fx_metadata *shifts = &record->metadata[0];
    size_t count = shifts->pair_count;
    bool is_whole =
        count == tensor->count && (!count || (shifts->pairs[0].key == 0 &&
                                              (size_t)shifts->pairs[count - 1].key == count - 1));
    if (!is_whole && !record->unread_pairs)
        return fx_reject(err, "its %zu shifts are not one for each of its %" PRIu64 " values",
                         count, tensor->count);
    return fx_layout_check_plain(record, tensor, step, err);
}

static fx_status read_chunk(fx_reader *reader, uint64_t chunk, void *memory, fx_scratch *scratch,
                            fx_error *err)
{
    (void)scratch;
    const fx_record *record = ((fx_layout_reader *)reader)->record;
    size_t first = chunk * FX_CHUNK_VALUES, count = fx_chunk_values(reader->tensor, chunk);
    const fx_metadata *shifts = reader->memory ? reader->memory : record->metadata;
    float *values = memory;
    FX_TRY(fx_input_read(&reader->model->input, record->offset + first * sizeof *values, values,
                         count * sizeof *values, err));
    for (size_t i = 0; i < count; i++)
        values[i] -= shifts->pairs[first + i].value;
    return FX_OK;
}

static fx_status open_reader(fx_layout_reader *reader, const fx_record *record, fx_error *err)
{
    reader->record = record;
    reader->reader.read = read_chunk;
    if (!record->unread_pairs)
        return FX_OK;
    fx_metadata *metadata;
    fx_status st = fx_proto_read_pairs(&reader->reader.model->input, record,
                                       reader->reader.tensor->count, &metadata, err);
    reader->reader.memory = metadata;
    return st;
}

static fx_status forward(const fx_step *step, const fx_tensor *tensor, float *values,
                         fx_layout_output *out, const fx_context *ctx, fx_error *err)
{
    (void)ctx;
    fx_pair *shifts = FX_NEW(&out->arena, fx_pair, tensor->count);
    if (!shifts)
        return fx_out_of_memory(err);
    uint32_t key = fx_layout_seed(step->values[SEED].number, values, tensor->count);
    for (size_t i = 0; i < tensor->count; i++) {
        shifts[i] = (fx_pair){(int32_t)i, (float)(fx_random_at(key, i) * 0x1p-32 * 39.99 - 19.995)};
        values[i] += shifts[i].value;
    }
    out->metadata[1] = out->metadata[0];
    out->metadata[0].pairs = shifts;
    out->metadata[0].pair_count = tensor->count;
    fx_buf_append(&out->data, values, fx_tensor_size(tensor));
    for (size_t i = 0; out->wants_decoded && i < tensor->count; i++)
        values[i] -= shifts[i].value;
    return FX_OK;
}

const fx_stage fx_stage_random_shift = {
    .name = "random-shift",
    .class_name = "RandomShiftPipeline",
    .module = "random_shift_pipeline",
    .summary = "OpenFL's example pipeline; it makes a model larger",
    .lossy = true,
    FX_SETTINGS(settings),
    .layout = &(const fx_layout){.entries = 2,
                                 .matches = matches,
                                 .check = check,
                                 .open = open_reader,
                                 .forward = forward},
};
