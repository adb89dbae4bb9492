/* A lossy copy of a step stops short of its end, or scatters round it. A further step goes on. */
#include "core/aggregate/trail.h"

#include <math.h>

#include "core/model/cast.h"
#include "core/model/view.h"
#include "core/model/walk.h"

/* This many values give a cosine to about 0.01. The positions are part of the state's format. */
enum { SAMPLE_SIZE = 8192 };

/* Errors, as shares of the step. Under the first nothing matters. Over the second, which is about
 * what one bit a value leaves, a quantizer drops values, so that the step also shrinks. */
static const double negligible_error = 0.01, coarse_error = 0.5;
/* The cosine of an error with the step, beyond chance, at which it counts as a further step. */
static const double onward_cosine = 0.15;
/* As a share of the weights. Keeping only the largest tenth of them loses three quarters. */
static const double most_noise = 0.85;

/* Odd, so as not to follow a column of a matrix. */
static uint64_t stride_of(const fx_model *like)
{
    return fx_model_values(like) / SAMPLE_SIZE | 1;
}

static size_t samples_of(const fx_tensor *tensor, uint64_t stride)
{
    return (tensor->count + stride / 2) / stride;
}

fx_status fx_trail_init(fx_trail *trail, const fx_model *like, fx_arena *arena, fx_error *err)
{
    uint64_t stride = stride_of(like);
    trail->count = 0;
    for (size_t t = 0; t < like->count; t++)
        trail->count += samples_of(&like->tensors[t], stride);
    trail->values = FX_NEW(arena, double, (FX_TRAIL_ROWS * trail->count));
    return trail->values ? FX_OK : fx_out_of_memory(err);
}

typedef struct {
    uint64_t stride;
    double **starts; /* Where the samples of each tensor go. */
} sampler;

static fx_status sample_chunk(void *user, const fx_chunk *chunk, fx_error *err)
{
    (void)err;
    const sampler *s = user;
    size_t parts = 1;
    fx_dtype dtype = fx_real_parts(chunk->tensor->dtype, &parts);
    uint64_t first = chunk->index * FX_CHUNK_VALUES, middle = s->stride / 2;
    uint64_t number = (first + middle) / s->stride;
    for (uint64_t at; (at = number * s->stride + middle - first) < chunk->count; number++)
        s->starts[chunk->position][number] =
            (double)fx_value_at(chunk->values.data, dtype, at * parts);
    return FX_OK;
}

static fx_status sample_through(fx_model *view, double *row, const fx_model *like,
                                const bool *wanted, const fx_context *ctx, fx_error *err)
{
    sampler s = {stride_of(like), FX_NEW(&view->arena, double *, like->count)};
    if (!s.starts)
        return fx_out_of_memory(err);
    view->count = 0;
    for (size_t i = 0; i < like->count; i++) {
        const fx_tensor *tensor = like->by_name[i];
        if (!wanted || wanted[tensor - like->tensors]) {
            s.starts[view->count] = row;
            fx_view_append(view, fx_model_find(fx_view_base(view), tensor->name));
        }
        row += samples_of(tensor, s.stride);
    }
    return fx_walk(view, &(fx_visitor){.finish = sample_chunk, .user = &s}, ctx, err);
}

fx_status fx_trail_sample(fx_trail *trail, fx_trail_row row, const fx_model *like,
                          const fx_model *model, const bool *wanted, const fx_context *ctx,
                          fx_error *err)
{
    double *values = fx_trail_values(trail, row);
    for (size_t i = 0; i < trail->count; i++)
        values[i] = NAN;
    fx_model *view = NULL;
    fx_status st = fx_view_new(&view, model, err);
    if (st == FX_OK)
        st = sample_through(view, values, like, wanted, ctx, err);
    fx_model_free(view);
    return st;
}

static bool was_stepped(const fx_trail *trail, size_t i)
{
    return isfinite(fx_trail_values(trail, FX_TRAIL_START)[i]) &&
           isfinite(fx_trail_values(trail, FX_TRAIL_END)[i]);
}

bool fx_trail_repeats(fx_trail *next, const fx_trail *last)
{
    const double *now = fx_trail_values(next, FX_TRAIL_START);
    for (size_t i = 0; i < last->count; i++)
        if (was_stepped(last, i) && now[i] != fx_trail_values(last, FX_TRAIL_START)[i])
            return false;
    memcpy(fx_trail_values(next, FX_TRAIL_LAG), fx_trail_values(last, FX_TRAIL_LAG),
           last->count * sizeof(double));
    return true;
}

/* A cast is no error. */
static double error_of(double value, double meant)
{
    static const fx_dtype casts[] = {FX_F32, FX_F16, FX_BF16, FX_F8_E4M3, FX_F8_E5M2};
    for (size_t i = 0; i < FX_COUNT(casts); i++) {
        double cast;
        fx_cast(&cast, casts[i], &meant, FX_F64, 1);
        if (fx_value_at(&cast, casts[i], 0) == value)
            return 0;
    }
    return value - meant;
}

/* Sums of squares, and the product of the error with the step. */
typedef struct {
    double count, weights, step, error, product;
} sums;

static double aim(const fx_trail *last, size_t i, bool with_lag)
{
    return fx_trail_values(last, FX_TRAIL_END)[i] +
           (with_lag ? fx_trail_values(last, FX_TRAIL_LAG)[i] : 0);
}

static sums compare(const fx_trail *next, const fx_trail *last, bool with_lag)
{
    sums s = {0};
    for (size_t i = 0; i < last->count; i++) {
        if (!was_stepped(last, i))
            continue;
        double end = aim(last, i, with_lag), step = end - fx_trail_values(last, FX_TRAIL_START)[i];
        double error = error_of(fx_trail_values(next, FX_TRAIL_START)[i], end);
        s.count++;
        s.weights += end * end;
        s.step += step * step;
        s.error += error * error;
        s.product += error * step;
    }
    return s;
}

static bool goes_onward(sums s)
{
    double chance = 2 / sqrt(s.count);
    return s.product > (onward_cosine + chance) * sqrt(s.error) * sqrt(s.step);
}

static bool is_lossy_copy(sums s)
{
    if (s.error <= negligible_error * negligible_error * s.step)
        return true;
    if (s.error <= coarse_error * coarse_error * s.step)
        return !goes_onward(s);
    bool has_shrunk = s.error + 2 * s.product < 0;
    return s.error < s.step && has_shrunk;
}

bool fx_trail_continues(fx_trail *next, const fx_trail *last)
{
    /* A difference that was packed with a residual aimed at the end plus the lag. */
    sums plain = compare(next, last, false), lagging = compare(next, last, true);
    bool with_lag = lagging.error * plain.step < plain.error * lagging.step;
    if (!is_lossy_copy(with_lag ? lagging : plain))
        with_lag = !with_lag;
    if (!is_lossy_copy(with_lag ? lagging : plain))
        return false;
    for (size_t i = 0; i < last->count; i++)
        if (was_stepped(last, i))
            fx_trail_values(next, FX_TRAIL_LAG)[i] =
                -error_of(fx_trail_values(next, FX_TRAIL_START)[i], aim(last, i, with_lag));
    return true;
}

bool fx_trail_resembles(const fx_trail *next, const fx_trail *last)
{
    sums s = compare(next, last, false);
    return s.error <= most_noise * most_noise * s.weights;
}
