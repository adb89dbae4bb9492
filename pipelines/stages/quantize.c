/* The quantize stage: a uniform step, then entropy coding. fx-pbuf(5) gives the layout. */
#include <fnmatch.h>
#include <math.h>
#include <xxhash.h>

#include "core/model/cast.h"
#include "pipelines/coding/contraction.h"
#include "pipelines/coding/delicate.h"
#include "pipelines/coding/exact_difference.h"
#include "pipelines/coding/grid_forms.h"
#include "pipelines/coding/low_rank/prediction.h"
#include "pipelines/coding/repetition.h"
#include "pipelines/coding/update.h"
#include "pipelines/stages/budget.h"
#include "pipelines/stages/narrow.h"

enum { BITS, MAX_ERROR, UNBIASED, SEED, MIN_SIZE, EXCLUDE, NARROW, TRELLIS };

static const fx_setting settings[] = {
    [BITS] = {"bits", FX_SETTING_NUMBER, 0.05, 16, 8, "mean stored bits for each value",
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
    [TRELLIS] = {"trellis", FX_SETTING_BOOLEAN, 0, 1, 0,
                 "less error for slower packing; on for differences", .recorded = true},
};

static fx_status check(const fx_step *step, fx_error *err)
{
    if (step->values[BITS].given && step->values[MAX_ERROR].given)
        return fx_fail_with_hint(err, FX_ERR_DATA, "keep one: each decides the step by itself",
                                 "'bits' and 'max_error' are both given");
    if (step->values[TRELLIS].number != 0 &&
        (step->values[MAX_ERROR].given || step->values[UNBIASED].number != 0))
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 "keep one: a trellis neither bounds each error nor dithers",
                                 "'trellis' and '%s' are both given",
                                 step->values[MAX_ERROR].given ? "max_error" : "unbiased");
    return FX_OK;
}

/* FX_CAUSE_HEADERS if there is no reason. */
static fx_cause reason_to_stay_exact(const fx_step *step, const fx_tensor *tensor)
{
    for (size_t i = 0; i < step->values[EXCLUDE].text_count; i++)
        if (fnmatch(step->values[EXCLUDE].texts[i], tensor->name, 0) == 0)
            return FX_CAUSE_EXCLUDED;
    if (!fx_can_quantize(tensor->dtype) || tensor->role != FX_ROLE_WEIGHT)
        return FX_CAUSE_NO_WEIGHT;
    bool is_small = (double)tensor->count < fmax(step->values[MIN_SIZE].number, 1);
    return is_small ? FX_CAUSE_SMALL : FX_CAUSE_HEADERS;
}

static bool stays_exact(const fx_step *step, const fx_tensor *tensor)
{
    return reason_to_stay_exact(step, tensor) != FX_CAUSE_HEADERS;
}

static void blame(const fx_coding *coding, fx_cause cause)
{
    if (coding->cause)
        *coding->cause = cause;
}

static fx_status put_exact(const fx_coding *coding, fx_span in, fx_room *out, fx_error *err)
{
    out->data[0] = FX_FORM_EXACT;
    out->size = 1;
    if (coding->restored && in.size)
        memcpy(coding->restored, in.data, in.size);
    return fx_exact_encode(in, coding->base, coding->tensor->dtype, FX_LOSSLESS_DEFAULT_LEVEL, out,
                           coding->scratch, err);
}

static fx_update update_of(const fx_coding *coding, fx_span in)
{
    fx_dtype dtype = coding->tensor->dtype;
    return (fx_update){dtype, in.size / fx_dtype_size(dtype), in.data, coding->base,
                       coding->residual};
}

/* A rate that suits an update ruins weights. */
static const double least_bits_for_new_tensors = 8;

static double bits_of(const fx_coding *coding)
{
    double bits = coding->step->values[BITS].number;
    return fx_budget_is_new(coding->state, coding) ? fmax(bits, least_bits_for_new_tensors) : bits;
}

static fx_share share_of(const fx_coding *coding)
{
    return fx_budget_share(coding->state, coding, bits_of(coding));
}

/* Near one bit a value, a dither's error is as large as the values. Fed back through a residual it
 * would grow without end, and the residual by itself leaves no bias over the rounds. */
static const double least_bits_to_feed_dither_back = 2;

static bool dithers(const fx_coding *coding)
{
    const fx_value *values = coding->step->values;
    return values[UNBIASED].number != 0 &&
           (!coding->residual || values[MAX_ERROR].given ||
            share_of(coding).bits >= least_bits_to_feed_dither_back);
}

static bool tries_trellis(const fx_coding *coding)
{
    const fx_value *values = coding->step->values;
    if (values[TRELLIS].given)
        return values[TRELLIS].number != 0;
    return coding->base && !values[MAX_ERROR].given && values[UNBIASED].number == 0;
}

static fx_status prepare(const fx_coding *coding, fx_span in, fx_quantized *q, fx_error *err)
{
    const fx_value *values = coding->step->values;
    q->grid = (fx_grid){.dithered = dithers(coding) && !q->keeps_signs};
    /* Every site has the same plan, and so the same seed. Mixing in the values keeps their errors
     * independent all the same. */
    if (q->grid.dithered)
        q->grid.dither_key =
            (uint32_t)XXH3_64bits_withSeed(in.data, in.size, (uint64_t)values[SEED].number);
    q->tries_trellis = tries_trellis(coding) && !q->keeps_signs;
    return fx_quantized_prepare(q, coding->tensor, coding->index, coding->scratch)
               ? FX_OK
               : fx_out_of_memory(err);
}

static fx_terms terms_of(const fx_coding *coding)
{
    fx_share share = share_of(coding);
    return (fx_terms){.promised_bits = bits_of(coding),
                      .bits = share.bits,
                      .overhead = share.overhead,
                      .has_columns = fx_has_columns(coding->tensor),
                      .has_residual = coding->residual,
                      .column_sums = fx_budget_column_sums(coding->state, coding),
                      .first = coding->index * FX_CHUNK_VALUES};
}

typedef struct {
    bool fits; /* It is smaller than the values, and was written. */
    fx_fit fit;
} grid_outcome;

/* Small rows are judged by their whole update, not by what a prediction leaves of it. */
static bool fit_to_terms(const fx_coding *coding, fx_span in, fx_quantized *q, fx_fit *fit)
{
    fx_terms terms = terms_of(coding);
    if (coding->unpredicted && terms.promised_bits > fx_bits_without_promise) {
        fx_update whole = update_of(coding, in);
        whole.base = coding->unpredicted;
        const float *floats = fx_as_floats(in.data, q->dtype, q->count, coding->scratch);
        terms.signal = floats ? fx_update_floats(&whole, floats, false, coding->scratch) : NULL;
        if (!terms.signal)
            return false;
    }
    return (coding->base ? fx_fit_contraction : fx_fit_promise)(q, terms, fit, coding->scratch);
}

static fx_status try_grid(const fx_coding *coding, fx_span in, fx_quantized *q, fx_room *out,
                          grid_outcome *grid, fx_error *err)
{
    const fx_value *values = coding->step->values;
    FX_TRY(prepare(coding, in, q, err));
    /* With a residual, half of the bound goes to what the last pack lost. */
    if (values[MAX_ERROR].given)
        fx_fit_error(q, values[MAX_ERROR].number / (coding->residual ? 2 : 1),
                     values[MAX_ERROR].number);
    else if (coding->base && share_of(coding).bits == 0)
        fx_fit_nothing(q);
    else if (!fit_to_terms(coding, in, q, &grid->fit))
        return fx_out_of_memory(err);
    return grid->fit.needs_exact ? FX_OK : fx_grid_write(q, out, &grid->fits, coding->scratch, err);
}

/* Tells the caller what became of values that went onto the grid. */
static void report_grid(const fx_coding *coding, fx_span in, const fx_quantized *q)
{
    size_t width = fx_dtype_size(q->dtype);
    uint8_t *restored = coding->restored;
    if (!restored)
        return;
    fx_grid_restore(&q->grid, &q->lifts, q->levels, 0, q->count, q->dtype, q->base, restored);
    for (size_t i = 0; q->symbols.counts.of[FX_TOKEN_ESCAPE] && i < q->count; i++) {
        if (q->indices[i] != FX_ESCAPE)
            continue;
        memcpy(restored + i * width, q->stored + i * width, width);
        if (coding->residual)
            coding->residual[i] = 0;
    }
    fx_update update = update_of(coding, in);
    if (coding->residual)
        fx_add_loss(coding->residual, &update, restored);
}

/* The bytes that `bits` allows this chunk. An error bound allows no size in particular. */
static double allowed_size(const fx_coding *coding, fx_span in)
{
    const fx_value *values = coding->step->values;
    if (values[MAX_ERROR].given)
        return 0;
    size_t count = in.size / fx_dtype_size(coding->tensor->dtype);
    fx_share share = share_of(coding);
    double shared = share.bits * (double)count / 8 - (double)share.overhead;
    double alone = bits_of(coding) * (double)count / 8 - (double)coding->overhead;
    /* Whole values that would stay exact by themselves do so in any model. */
    return coding->base ? shared : fmax(shared, alone);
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
                       (unsigned)fmax(bits_of(coding) - EXPONENT_BITS, LEAST_MANTISSA_BITS));
    return put_exact(coding, (fx_span){rounded, in.size}, out, err);
}

static bool owes_earlier_loss(const fx_coding *coding, size_t count)
{
    for (size_t i = 0; coding->residual && i < count; i++)
        if (coding->residual[i] != 0)
            return true;
    return false;
}

/* Differences of floats have few digits, and so repeat by chance. That is of no use if a sample
 * of them takes so many bits a value more than are allowed, which is beyond its noise. */
static const double hopeless_excess_bits = 0.1;

static bool is_repetitive(const fx_coding *coding, fx_span in, const fx_quantized *q,
                          double allowed)
{
    size_t width = fx_dtype_size(q->dtype);
    bool is_far_from_base = q->base && !coding->step->values[MAX_ERROR].given &&
                            fx_bits_of_distance(in, q->base, width) >
                                8 * allowed / (double)q->count + hopeless_excess_bits;
    if (!q->base || is_far_from_base)
        return fx_looks_repetitive(in, width);
    return fx_looks_repetitive((fx_span){(const uint8_t *)q->values, q->count * sizeof(float)},
                               sizeof(float));
}

static fx_cause cause_of_excess(const fx_coding *coding, const fx_quantized *q, bool exceeds)
{
    if (fx_budget_is_new(coding->state, coding))
        return FX_CAUSE_NEW;
    if (exceeds && q->symbols.counts.of[FX_TOKEN_ESCAPE])
        return FX_CAUSE_ESCAPES;
    return exceeds && fx_lifts_any(&q->lifts) ? FX_CAUSE_LINES : FX_CAUSE_HEADERS;
}

/* Values stay exact if that takes no more than is allowed, or no more than a grid does. But only a
 * grid can carry a residual. */
static fx_status put_smallest(const fx_coding *coding, fx_span in, fx_quantized *q, fx_room *out,
                              fx_error *err)
{
    double allowed = allowed_size(coding, in);
    fx_room exact = {.data = fx_scratch_push(coding->scratch, out->capacity),
                     .capacity = out->capacity};
    if (!exact.data)
        return fx_out_of_memory(err);

    /* Sparse or coarse values often fit as they are, which saves the search for a grid. */
    bool prefers_grid = owes_earlier_loss(coding, q->count);
    bool repetitive = !prefers_grid && is_repetitive(coding, in, q, allowed);
    if (repetitive) {
        FX_TRY(put_exact(coding, in, &exact, err));
        if ((double)exact.size <= allowed)
            return keep(&exact, out);
    }

    grid_outcome grid = {0};
    FX_TRY(try_grid(coding, in, q, out, &grid, err));
    bool tries_exact =
        repetitive || (prefers_grid ? !grid.fits : exact_may_win(grid, out->size, in.size));
    blame(coding,
          grid.fits ? cause_of_excess(coding, q, (double)out->size > allowed) : FX_CAUSE_NO_GRID);
    if (tries_exact && !repetitive)
        FX_TRY(put_exact(coding, in, &exact, err));
    if (tries_exact && (!grid.fits || (double)exact.size <= allowed || exact.size <= out->size))
        return keep(&exact, out);
    report_grid(coding, in, q);
    return FX_OK;
}

/* What is protected from the grid is protected from a residual too. */
static void drop_residual(const fx_coding *coding)
{
    if (coding->residual)
        memset(coding->residual, 0, fx_chunk_values(coding->tensor, coding->index) * sizeof(float));
}

typedef enum { ANY_GRID, SIGNS_KEPT, RELATIVE_PRECISION } care;

/* Against a base the error is a share of the update, so uneven values are in no danger. Nor are
 * weights of one sign, except the few that are near zero. */
static care care_for(const fx_coding *coding, const float *floats, size_t count)
{
    if (!coding->base)
        return fx_needs_relative_precision(floats, count) ? RELATIVE_PRECISION : ANY_GRID;
    if (!fx_is_spread_on_one_side(floats, count))
        return ANY_GRID;
    const float *base = fx_as_floats(coding->base, coding->tensor->dtype, count, coding->scratch);
    bool are_weights = base && !coding->step->values[MAX_ERROR].given &&
                       fx_moves_like_weights(floats, base, count);
    return are_weights ? SIGNS_KEPT : RELATIVE_PRECISION;
}

static fx_status put_values(const fx_coding *coding, fx_span in, fx_room *out, fx_error *err)
{
    if (stays_exact(coding->step, coding->tensor)) {
        blame(coding, reason_to_stay_exact(coding->step, coding->tensor));
        drop_residual(coding);
        return put_exact(coding, in, out, err);
    }
    fx_update update = update_of(coding, in);
    fx_quantized q = {
        .dtype = update.dtype, .stored = in.data, .base = update.base, .count = update.count};
    q.values = fx_as_floats(in.data, q.dtype, q.count, coding->scratch);
    if (!q.values)
        return fx_out_of_memory(err);
    if (fx_are_whole_numbers(in.data, q.dtype, q.values, q.count)) {
        blame(coding, FX_CAUSE_WHOLE);
        drop_residual(coding);
        return put_exact(coding, in, out, err);
    }
    const float *floats = q.values;
    care needed = care_for(coding, floats, q.count);
    if (needed == RELATIVE_PRECISION) {
        blame(coding, FX_CAUSE_RELATIVE);
        drop_residual(coding);
        return put_relative(coding, in, &q, out, err);
    }
    q.values = fx_update_floats(&update, q.values, coding->step->values[UNBIASED].number != 0,
                                coding->scratch);
    q.keeps_signs = needed == SIGNS_KEPT;
    if (q.values && q.keeps_signs)
        q.values = fx_spare_small_values(q.values, floats, q.count, coding->scratch);
    return q.values ? put_smallest(coding, in, &q, out, err) : fx_out_of_memory(err);
}

static fx_status forward(const fx_coding *coding, fx_span in, fx_room *out, fx_error *err)
{
    fx_coding predicted = *coding;
    FX_TRY(fx_tiles_predict(fx_budget_tiles(coding->state), &predicted, in.data, out, err));
    fx_room rest = {out->data + out->size, 0, in.size + FX_CODEC_GROWTH};
    FX_TRY(put_values(&predicted, in, &rest, err));
    out->size += rest.size;
    return FX_OK;
}

/* The state is a budget, if there is a size to meet, and a base or more than one chunk. */
static fx_status begin(const fx_step *step, const fx_codec_env *env, fx_buf *header, void **state,
                       fx_error *err)
{
    (void)header;
    uint64_t chunks = 0;
    for (size_t i = 0; env->model && i < env->model->count; i++)
        if (!stays_exact(step, &env->model->tensors[i]))
            chunks += fx_tensor_chunks(&env->model->tensors[i]);
    if (step->values[MAX_ERROR].given || chunks < (env->base ? 1 : 2))
        return FX_OK;
    *state = fx_budget_new(env, step->values[BITS].number, step->values[UNBIASED].number == 0);
    return *state ? FX_OK : fx_out_of_memory(err);
}

/* What stays exact and is larger is not worth coding twice: the budget could not pay for it. */
enum { MOST_CHARGED_SIZE = 16 << 10 };

static fx_status charge_exact(const fx_coding *coding, fx_span in, fx_error *err)
{
    fx_room exact = {.capacity = in.size + FX_CODEC_GROWTH};
    exact.data = fx_scratch_push(coding->scratch, exact.capacity);
    FX_TRY(exact.data ? put_exact(coding, in, &exact, err) : fx_out_of_memory(err));
    fx_budget_charge(coding->state, coding, exact.size);
    return FX_OK;
}

static fx_status survey(const fx_coding *coding, fx_span in, fx_error *err)
{
    if (stays_exact(coding->step, coding->tensor) && coding->base && in.size <= MOST_CHARGED_SIZE)
        return charge_exact(coding, in, err);
    if (stays_exact(coding->step, coding->tensor))
        return FX_OK;
    fx_update update = update_of(coding, in);
    const float *floats = fx_as_floats(in.data, update.dtype, update.count, coding->scratch);
    if (!floats)
        return fx_out_of_memory(err);
    if (fx_are_whole_numbers(in.data, update.dtype, floats, update.count))
        return FX_OK;
    care needed = care_for(coding, floats, update.count);
    if (needed != ANY_GRID)
        fx_budget_bar_factors(coding->state, coding);
    return needed == RELATIVE_PRECISION ? FX_OK
                                        : fx_budget_enter(coding->state, coding, &update, err);
}

static fx_status backward(const fx_coding *coding, fx_span in, fx_room *out, fx_error *err)
{
    fx_coding predicted = *coding;
    if (in.size && in.data[0] == FX_FORM_PREDICTED)
        FX_TRY(fx_prediction_read(&predicted, &in, err));
    fx_cursor rest = fx_cursor_over(in);
    if (fx_take_number(&rest, 1) != FX_FORM_EXACT)
        return fx_grid_read(&predicted, in, out, err);
    return fx_exact_decode((fx_span){rest.data, rest.left}, predicted.base, coding->tensor->dtype,
                           out, coding->scratch, err);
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
                               .newest_version = FX_QUANTIZE_WITH_FACTORS,
                               .whole_version = 2,
                               .takes_base = true,
                               .order = 1,
                               .order_reason = "it needs the values themselves",
                               .begin = begin,
                               .end = fx_budget_free,
                               .survey = survey,
                               .settle = fx_budget_settle,
                               .ready = fx_budget_ready,
                               .forward = forward,
                               .backward = backward},
};
