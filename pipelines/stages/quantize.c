/* The quantize stage: a uniform step, then entropy coding. fx-pbuf(5) gives the layout. */
#include <float.h>
#include <fnmatch.h>
#include <math.h>
#include <xxhash.h>

#include "core/model/cast.h"
#include "pipelines/coding/delicate.h"
#include "pipelines/coding/grid.h"
#include "pipelines/coding/lossless.h"
#include "pipelines/coding/repetition.h"
#include "pipelines/stages/narrow.h"

enum { BITS, MAX_ERROR, UNBIASED, SEED, MIN_SIZE, EXCLUDE, NARROW };
enum { FORM_EXACT, FORM_GRID, FORM_DITHERED };

static const fx_setting settings[] = {
    [BITS] = {"bits", FX_SETTING_NUMBER, 1, 16, 8, "mean stored bits for each value",
              .recorded = true},
    [MAX_ERROR] = {"max_error", FX_SETTING_NUMBER, 1e-30, 1e30, 0,
                   "instead of bits: the most that any value may move", .recorded = true},
    [UNBIASED] = {"unbiased", FX_SETTING_BOOLEAN, 0, 1, 0,
                  "dither, so that errors average out across sites", .recorded = true},
    [SEED] = {"seed", FX_SETTING_INTEGER, 0, 0x1p53, 0, .help = "of the dither"},
    [MIN_SIZE] = {"min_size", FX_SETTING_INTEGER, 0, 0x1p53, 1024,
                  "tensors with fewer values stay exact", .recorded = true},
    [EXCLUDE] = {"exclude", FX_SETTING_LIST, .help = "globs of tensor names that stay exact"},
    [NARROW] = FX_NARROW_SETTING,
};

static fx_status check(const fx_step *step, fx_error *err)
{
    if (step->values[BITS].given && step->values[MAX_ERROR].given)
        return fx_fail_with_hint(err, FX_ERR_DATA, "keep one: each decides the step by itself",
                                 "'bits' and 'max_error' are both given");
    return FX_OK;
}

static bool can_quantize(fx_dtype dtype)
{
    return fx_dtype_is_float(dtype) && fx_dtype_size(dtype) > 1;
}

static bool stays_exact(const fx_step *step, const fx_tensor *tensor)
{
    for (size_t i = 0; i < step->values[EXCLUDE].text_count; i++)
        if (fnmatch(step->values[EXCLUDE].texts[i], tensor->name, 0) == 0)
            return true;
    return !can_quantize(tensor->dtype) || tensor->count == 0 || fx_tensor_is_statistic(tensor) ||
           (double)tensor->count < step->values[MIN_SIZE].number;
}

static fx_status put_exact(const fx_coding *coding, fx_span in, fx_room *out, fx_error *err)
{
    out->data[0] = FORM_EXACT;
    out->size = 1;
    return fx_lossless_encode(in, coding->tensor->dtype, FX_LOSSLESS_DEFAULT_LEVEL, out,
                              coding->scratch, err);
}

static const float *as_floats(const fx_quantized *q, fx_scratch *scratch)
{
    const void *stored = q->stored;
    if (q->dtype == FX_F32)
        return stored;
    float *values = fx_scratch_push(scratch, q->count * sizeof *values);
    if (!values)
        return NULL;
    fx_cast(values, FX_F32, stored, q->dtype, q->count);
    /* A float64 too small for a float must not pass for zero. */
    for (size_t i = 0; q->dtype == FX_F64 && i < q->count; i++)
        if (fabsf(values[i]) < FLT_MIN && ((const double *)stored)[i] != 0)
            values[i] = NAN;
    return values;
}

/* Makes them NaN among the floats, so that they escape and do not count toward the size. */
static bool set_extremes_aside(fx_quantized *q, float threshold, fx_scratch *scratch)
{
    float *values = fx_scratch_push(scratch, q->count * sizeof *values);
    for (size_t i = 0; values && i < q->count; i++)
        values[i] = fabsf(q->values[i]) < threshold ? q->values[i] : NAN;
    q->values = values;
    return values;
}

static fx_status prepare(const fx_coding *coding, fx_span in, fx_quantized *q, fx_error *err)
{
    const fx_value *values = coding->step->values;
    float threshold = fx_extreme_threshold(q->values, q->count);
    if (isfinite(threshold) && !set_extremes_aside(q, threshold, coding->scratch))
        return fx_out_of_memory(err);
    q->indices = fx_scratch_push(coding->scratch, q->count * sizeof *q->indices);
    q->tokens = fx_scratch_push(coding->scratch, q->count * sizeof *q->tokens);
    q->symbols = (fx_symbols){.tokens = q->tokens, .indices = q->indices, .count = q->count};
    q->grid = (fx_grid){.dithered = values[UNBIASED].number != 0};
    /* Every site has the same plan, and so the same seed. Mixing in the values keeps their errors
     * independent all the same. */
    if (q->grid.dithered)
        q->grid.dither_key =
            (uint32_t)XXH3_64bits_withSeed(in.data, in.size, (uint64_t)values[SEED].number);
    return q->indices && q->tokens ? FX_OK : fx_out_of_memory(err);
}

typedef struct {
    bool fits; /* It is smaller than the values, and was written. */
    fx_fit fit;
} grid_outcome;

/* Writes the grid's form only if it `fits` in less than the values take. */
static fx_status put_grid(const fx_quantized *q, fx_room *out, bool *fits, fx_scratch *scratch,
                          fx_error *err)
{
    size_t width = fx_dtype_size(q->dtype), escapes = q->symbols.counts.of[FX_TOKEN_ESCAPE];
    fx_room room = {out->data, fx_grid_header_size(&q->grid), (q->count - escapes) * width};
    *fits = room.size < room.capacity;
    if (*fits)
        FX_TRY(fx_entropy_encode(&q->symbols, &room, fits, scratch, err));
    if (!*fits)
        return FX_OK;

    out->data[0] = q->grid.dithered ? FORM_DITHERED : FORM_GRID;
    fx_store(out->data + 1, fx_float_bits(q->grid.step), 4);
    fx_store(out->data + 5, (uint32_t)(q->grid.centre + FX_INDEX_LIMIT), 3);
    if (q->grid.dithered)
        fx_store(out->data + 8, q->grid.dither_key, 4);
    for (size_t i = 0; escapes && i < q->count; i++) {
        if (q->indices[i] == FX_ESCAPE) {
            memcpy(out->data + room.size, q->stored + i * width, width);
            room.size += width;
        }
    }
    out->size = room.size;
    return FX_OK;
}

static fx_status try_grid(const fx_coding *coding, fx_span in, fx_quantized q, fx_room *out,
                          grid_outcome *grid, fx_error *err)
{
    const fx_value *values = coding->step->values;
    fx_scratch_level mark = fx_scratch_mark(coding->scratch);
    FX_TRY(prepare(coding, in, &q, err));
    if (values[MAX_ERROR].given)
        fx_fit_error(&q, values[MAX_ERROR].number);
    else
        grid->fit = fx_fit_size(&q, values[BITS].number, coding->overhead);
    if (!grid->fit.too_narrow)
        FX_TRY(put_grid(&q, out, &grid->fits, coding->scratch, err));
    fx_scratch_rewind(coding->scratch, mark);
    return FX_OK;
}

/* The bytes that `bits` allows this chunk. An error bound allows no size in particular. */
static double allowed_size(const fx_coding *coding, fx_span in)
{
    const fx_value *values = coding->step->values;
    if (values[MAX_ERROR].given)
        return 0;
    size_t count = in.size / fx_dtype_size(coding->tensor->dtype);
    return values[BITS].number * (double)count / 8 - (double)coding->overhead;
}

/* Lossless coding of values that do not repeat rarely gets below so many eighths of their size. */
enum { LOSSLESS_FLOOR_EIGHTHS = 5 };

static bool exact_may_win(grid_outcome grid, size_t grid_size, size_t plain_size)
{
    size_t lossless_floor = plain_size / 8 * LOSSLESS_FLOOR_EIGHTHS;
    return !grid.fits || grid.fit.bits_to_spare || grid_size >= lossless_floor;
}

static fx_status keep(const fx_room *form, fx_room *out)
{
    memcpy(out->data, form->data, form->size);
    out->size = form->size;
    return FX_OK;
}

/* This many keep a value within 0.4% of itself. Sign and exponent take about the other four. */
enum { LEAST_MANTISSA_BITS = 7, EXPONENT_BITS = 4 };

static fx_status put_relative(const fx_coding *coding, fx_span in, const fx_quantized *q,
                              fx_room *out, fx_error *err)
{
    const fx_value *values = coding->step->values;
    bool has_mask = isfinite(fx_extreme_threshold(q->values, q->count));
    FX_TRY(put_exact(coding, in, out, err));
    bool is_small_already = 8 * out->size <= (LEAST_MANTISSA_BITS + EXPONENT_BITS) * q->count;
    if (values[MAX_ERROR].given || has_mask || is_small_already)
        return FX_OK;

    uint8_t *rounded = fx_scratch_push(coding->scratch, in.size);
    if (!rounded)
        return fx_out_of_memory(err);
    fx_round_mantissas(rounded, in, q->dtype,
                       (unsigned)fmax(values[BITS].number - EXPONENT_BITS, LEAST_MANTISSA_BITS));
    return put_exact(coding, (fx_span){rounded, in.size}, out, err);
}

/* Values stay exact if that takes no more than is allowed, or no more than a grid does. */
static fx_status put_smallest(const fx_coding *coding, fx_span in, const fx_quantized *q,
                              fx_room *out, fx_error *err)
{
    double allowed = allowed_size(coding, in);
    fx_room exact = {.data = fx_scratch_push(coding->scratch, out->capacity),
                     .capacity = out->capacity};
    if (!exact.data)
        return fx_out_of_memory(err);

    /* Sparse or coarse values often fit as they are, which saves the search for a grid. */
    bool repetitive = fx_looks_repetitive(in, fx_dtype_size(coding->tensor->dtype));
    if (repetitive) {
        FX_TRY(put_exact(coding, in, &exact, err));
        if ((double)exact.size <= allowed)
            return keep(&exact, out);
    }

    grid_outcome grid = {0};
    FX_TRY(try_grid(coding, in, *q, out, &grid, err));
    bool tries_exact = repetitive || exact_may_win(grid, out->size, in.size);
    if (tries_exact && !repetitive)
        FX_TRY(put_exact(coding, in, &exact, err));
    if (tries_exact && (!grid.fits || (double)exact.size <= allowed || exact.size <= out->size))
        return keep(&exact, out);
    if (coding->shortfall)
        *coding->shortfall = grid.fit.shortfall;
    return FX_OK;
}

static fx_status encode(const fx_coding *coding, fx_span in, fx_room *out, fx_error *err)
{
    if (stays_exact(coding->step, coding->tensor))
        return put_exact(coding, in, out, err);
    fx_dtype dtype = coding->tensor->dtype;
    fx_quantized q = {.dtype = dtype, .stored = in.data, .count = in.size / fx_dtype_size(dtype)};
    q.values = as_floats(&q, coding->scratch);
    if (!q.values)
        return fx_out_of_memory(err);
    if (fx_needs_relative_precision(q.values, q.count))
        return put_relative(coding, in, &q, out, err);
    return put_smallest(coding, in, &q, out, err);
}

static fx_status backward(const fx_coding *coding, fx_span in, fx_room *out, fx_error *err)
{
    fx_dtype dtype = coding->tensor->dtype;
    fx_cursor rest = fx_cursor_over(in);
    uint64_t form = fx_take_number(&rest, 1);
    if (form == FORM_EXACT)
        return fx_lossless_decode((fx_span){rest.data, rest.left}, dtype, out, coding->scratch,
                                  err);

    fx_grid grid = {.dithered = form == FORM_DITHERED};
    grid.step = fx_float_from_bits((uint32_t)fx_take_number(&rest, 4));
    grid.centre = (int32_t)fx_take_number(&rest, 3) - FX_INDEX_LIMIT;
    grid.dither_key = grid.dithered ? (uint32_t)fx_take_number(&rest, 4) : 0;
    if (form > FORM_DITHERED || !can_quantize(dtype) || !(grid.step > 0 && isfinite(grid.step)))
        return fx_reject(err, "its quantizer header is malformed");

    size_t width = fx_dtype_size(dtype), count = out->capacity / width;
    int32_t *indices = fx_scratch_push(coding->scratch, count * sizeof *indices);
    bool may_escape;
    if (!indices)
        return fx_out_of_memory(err);
    if (!fx_entropy_decode_indices(&rest, indices, count, &may_escape))
        return fx_reject(err, "its quantized data is malformed");
    fx_grid_restore(&grid, indices, 0, count, dtype, out->data);
    for (size_t i = 0; may_escape && i < count; i++)
        if (indices[i] == FX_ESCAPE)
            fx_store_value(out->data + i * width, fx_take_number(&rest, width), width);
    out->size = out->capacity;
    return fx_cursor_done(&rest) ? FX_OK : fx_reject(err, "its exact values do not add up");
}

static fx_status forward(const fx_coding *coding, fx_span in, fx_room *out, fx_error *err)
{
    FX_TRY(encode(coding, in, out, err));
    fx_room restored = {coding->restored, 0, in.size};
    return restored.data ? backward(coding, (fx_span){out->data, out->size}, &restored, err)
                         : FX_OK;
}

const fx_stage fx_stage_quantize = {
    .name = "quantize",
    .class_name = "QuantizePipeline",
    .summary = "lossy: a uniform step, then entropy coding",
    .workspace_settings = "bits=8,narrow=true",
    .lossy = true,
    FX_SETTINGS(settings),
    .stored_dtype = fx_narrowed_dtype,
    .check = check,
    .codec = &(const fx_codec){.id = 2,
                               .newest_version = 1,
                               .takes_base = true,
                               .order = 1,
                               .order_reason = "it needs the values themselves",
                               .forward = forward,
                               .backward = backward},
};
