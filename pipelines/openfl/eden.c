/* EdenPipeline: the layout. Its map holds the seed, the count, and a scale and a length for each
 * slice. A small tensor is stored plain, and is then read as `none`. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "pipelines/openfl/eden_transform.h"
#include "pipelines/openfl/layout.h"

enum { N_BITS, DIM_THRESHOLD, DEVICE, SEED };
enum { KEY_SEED, KEY_COUNT, KEY_FIRST_SLICE, MAX_SLICES = 40, SEEDS = 1 << 16 };

static const fx_setting settings[] = {
    [N_BITS] = {"n_bits", FX_SETTING_INTEGER, 1, FX_EDEN_MAX_BITS, 8, "bits for each value",
                .recorded = true},
    [DIM_THRESHOLD] = {"dim_threshold", FX_SETTING_INTEGER, 0, 0x1p53, 100,
                       .help = "tensors with fewer values stay exact"},
    [DEVICE] = {"device", FX_SETTING_TEXT, .help = "accepted, and unused"},
    [SEED] = {"seed", FX_SETTING_INTEGER, 0, 0x1p53, 0, .help = "of the rotations"},
};

typedef struct {
    size_t count, total; /* Slices, and the sum of their lengths. */
    size_t length[MAX_SLICES];
    size_t used[MAX_SLICES]; /* The rest of a length is padding. */
} slicing;

/* While padding would add over a tenth of the tensor, cuts off a power of two, if it is at least
 * `shortest`. OpenFL cuts off any; it pads the short ones, and then takes their padding for values.
 */
static slicing slice(size_t count, size_t shortest)
{
    slicing s = {0};
    for (size_t left = count; left; left -= s.used[s.count++]) {
        size_t power = 1;
        while (power < left)
            power *= 2;
        bool cut = (double)(power - left) / (double)count > 0.1 && power / 2 >= shortest;
        s.used[s.count] = cut ? power / 2 : left;
        s.length[s.count] = FX_MAX(cut ? power / 2 : power, (size_t)FX_EDEN_SHORTEST_SLICE);
        s.total += s.length[s.count];
    }
    return s;
}

static bool is_whole_below(float value, double limit)
{
    return value >= 0 && value < limit && value == floorf(value);
}

/* The count comes from the shape: the stored one is a float32, and rounded above 2^24. */
static bool read_slicing(const fx_metadata *map, size_t count, slicing *s)
{
    size_t pairs = map->pair_count;
    *s = (slicing){.count = (pairs - KEY_FIRST_SLICE) / 2};
    if (pairs % 2 || pairs <= KEY_FIRST_SLICE || s->count > MAX_SLICES || map->pairs[0].key != 0 ||
        (size_t)map->pairs[pairs - 1].key != pairs - 1 ||
        !is_whole_below(map->pairs[KEY_SEED].value, 0x1p32) ||
        map->pairs[KEY_COUNT].value != (float)count)
        return false;
    for (size_t i = 0; i < s->count; i++) {
        float length = map->pairs[KEY_FIRST_SLICE + 2 * i + 1].value;
        if (!is_whole_below(length, 2.0 * (double)count + FX_EDEN_SHORTEST_SLICE) ||
            length < FX_EDEN_SHORTEST_SLICE || ((size_t)length & ((size_t)length - 1)))
            return false;
        s->length[i] = (size_t)length;
        s->used[i] = FX_MIN(s->length[i], count - FX_MIN(count, s->total));
        s->total += s->length[i];
    }
    slicing usual = slice(count, 1);
    if (usual.count == s->count && memcmp(usual.length, s->length, sizeof s->length) == 0)
        *s = usual;
    return s->total >= count && s->used[s->count - 1] > 0;
}

static bool matches(const fx_record *record)
{
    return record->metadata[0].pair_count > 0;
}

static fx_status check(const fx_record *record, const fx_tensor *tensor, fx_step *step,
                       fx_error *err)
{
    slicing s;
    if (!read_slicing(&record->metadata[0], tensor->count, &s))
        return fx_fail_with_hint(err, FX_ERR_DATA, FX_DAMAGED_OR_CUSTOM,
                                 "its metadata is not EDEN's for the shape %s",
                                 fx_tensor_shape_label(tensor).text);
    uint64_t bits = 8 * record->size / s.total;
    if (bits < 1 || bits > FX_EDEN_MAX_BITS || bits * s.total != 8 * record->size)
        return fx_reject(err,
                         "its %" PRIu64 " bytes of data are not 1 to 8 bits for each of %zu values",
                         record->size, s.total);
    return fx_step_set_number(step, &settings[N_BITS], (double)bits, err);
}

static fx_status open_reader(fx_layout_reader *reader, const fx_record *record, fx_error *err)
{
    const fx_pair *map = record->metadata[0].pairs;
    slicing s;
    if (!read_slicing(&record->metadata[0], reader->reader.tensor->count, &s))
        return fx_reject(err, "its metadata is not EDEN's");
    float *values = fx_reader_hold_whole(&reader->reader, s.total * sizeof *values + record->size);
    if (!values)
        return fx_out_of_memory(err);

    fx_eden_planes planes = {(uint8_t *)(values + s.total), s.total / 8,
                             (unsigned)(8 * record->size / s.total)};
    FX_TRY(fx_input_read(&reader->reader.model->input, record->offset, planes.bytes, record->size,
                         err));
    for (size_t i = 0, first = 0; i < s.count; first += s.length[i], values += s.used[i], i++)
        fx_eden_decode(values, first, s.length[i], (uint32_t)map[KEY_SEED].value,
                       map[KEY_FIRST_SLICE + 2 * i].value, &planes);
    return FX_OK;
}

static uint64_t plain_up_to(const fx_step *step)
{
    return (uint64_t)step->values[DIM_THRESHOLD].number;
}

/* A rotation keeps the norm, so no value decodes to more than all the levels together. */
static bool may_overflow(float scale, size_t length)
{
    double greatest_level = fx_eden_centroids[FX_COUNT(fx_eden_centroids) - 1];
    return !(scale * greatest_level * sqrt((double)length) < FLT_MAX);
}

static fx_status refuse_overflow(const float *decoded, size_t count, fx_error *err)
{
    for (size_t i = 0; i < count; i++)
        if (!isfinite(decoded[i]))
            return fx_fail_with_hint(err, FX_ERR_DATA, "'quantize' and 'zstd' keep such values",
                                     "its values are so large that 'eden' would turn some into "
                                     "infinities");
    return FX_OK;
}

static fx_status forward(const fx_step *step, const fx_tensor *tensor, float *values,
                         fx_layout_output *out, const fx_context *ctx, fx_error *err)
{
    /* At exactly the threshold, OpenFL writes plain and reads compressed. Reading is what counts.
     */
    size_t count = tensor->count;
    if (count < plain_up_to(step) || count == 0) {
        fx_buf_append(&out->data, values, count * sizeof *values);
        return FX_OK;
    }
    FX_TRY(fx_layout_require_finite(step, values, count, err));
    if ((size_t)(float)count != count)
        fx_warn(ctx,
                "tensor '%s': EDEN stores its size as a float32, which rounds it; fx reads that, "
                "and OpenFL may not",
                tensor->name);

    slicing s = slice(count, FX_EDEN_SHORTEST_SLICE);
    fx_eden_planes planes = {NULL, s.total / 8, (unsigned)step->values[N_BITS].number};
    size_t pairs = KEY_FIRST_SLICE + 2 * s.count;
    fx_pair *map = FX_NEW(&out->arena, fx_pair, pairs);
    fx_buf_fill(&out->data, 0, planes.bits * planes.plane_size);
    if (!map || out->data.failed)
        return fx_out_of_memory(err);
    planes.bytes = out->data.data;
    out->metadata[0].pairs = map;
    out->metadata[0].pair_count = pairs;

    uint32_t seed = fx_layout_seed(step->values[SEED].number, values, count) % SEEDS;
    memset(values + count, 0, (s.total - count) * sizeof *values);
    *map++ = (fx_pair){KEY_SEED, (float)seed};
    *map++ = (fx_pair){KEY_COUNT, (float)count};
    for (size_t i = 0, first = 0; i < s.count; first += s.length[i++]) {
        int32_t key = (int32_t)(KEY_FIRST_SLICE + 2 * i);
        float scale = fx_eden_encode(values + first, first, s.length[i], seed, &planes);
        *map++ = (fx_pair){key, scale};
        *map++ = (fx_pair){key + 1, (float)s.length[i]};
        if (out->wants_decoded || may_overflow(scale, s.length[i])) {
            fx_eden_decode(values + first, first, s.length[i], seed, scale, &planes);
            FX_TRY(refuse_overflow(values + first, s.used[i], err));
        }
    }
    out->promised_db = fx_layout_db_at(planes.bits);
    return FX_OK;
}

const fx_stage fx_stage_eden = {
    .name = "eden",
    .class_name = "EdenPipeline",
    .module = "eden_pipeline",
    .summary = "OpenFL's random rotation and fixed quantizer",
    .workspace_settings = "n_bits=8",
    .lossy = true,
    FX_SETTINGS(settings),
    .layout = &(const fx_layout){.entries = 1,
                                 .matches = matches,
                                 .check = check,
                                 .open = open_reader,
                                 .forward = forward,
                                 .includes = &fx_stage_none,
                                 .includes_up_to = plain_up_to},
};
