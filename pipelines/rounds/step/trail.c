/* A lossy copy of a step stops short of its end, or scatters round it. A further step goes on. */
#include "pipelines/rounds/step/trail.h"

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
/* Under a target of bits, a value that moves gets the mean of those like it, so that on the whole
 * none goes too far. Two steps overshoot by a sixth to a half of their move. */
static const double most_overshoot = 0.1;
/* Under a bound, no error is more than half of a move. The rest allows for float32. */
static const double most_rounding = 0.52;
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

static double cast_to(fx_dtype dtype, double value)
{
    double room;
    fx_cast(&room, dtype, &value, FX_F64, 1);
    return (double)fx_value_at(&room, dtype, 0);
}

typedef struct {
    fx_dtype stored;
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
    for (uint64_t at; (at = number * s->stride + middle - first) < chunk->count; number++) {
        double value = (double)fx_value_at(chunk->values.data, dtype, at * parts);
        s->starts[chunk->position][number] =
            fx_dtype_is_float(chunk->tensor->dtype) ? cast_to(s->stored, value) : value;
    }
    return FX_OK;
}

static fx_status sample_through(fx_model *view, double *row, const fx_model *like,
                                const bool *wanted, fx_dtype stored, const fx_context *ctx,
                                fx_error *err)
{
    sampler s = {stored, stride_of(like), FX_NEW(&view->arena, double *, like->count)};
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
                          const fx_model *model, const bool *wanted, fx_dtype stored,
                          const fx_context *ctx, fx_error *err)
{
    double *values = fx_trail_values(trail, row);
    for (size_t i = 0; i < trail->count; i++)
        values[i] = NAN;
    fx_model *view = NULL;
    fx_status st = fx_view_new(&view, model, err);
    if (st == FX_OK)
        st = sample_through(view, values, like, wanted, stored, ctx, err);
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
    for (size_t i = 0; i < FX_COUNT(casts); i++)
        if (cast_to(casts[i], meant) == value)
            return 0;
    return value - meant;
}

/* How far it is to the next value, at the most, if this one may be of a 16-bit dtype. */
static double spacing_at(double value)
{
    if (cast_to(FX_BF16, value) == value)
        return fabs(value) * 0x1p-7;
    return cast_to(FX_F16, value) == value ? fabs(value) * 0x1p-10 : 0;
}

/* The step is what was meant, the move is what the next base has of it, and the error is the move
 * less the step. */
typedef struct {
    double count, dropped;               /* Values, and those of them that failed to move. */
    double weights, step, move, error;   /* Sums of squares. */
    double onward;                       /* The product of the error with the step. */
    double overshoot, overshoot_squares; /* Likewise with the move, and the squares of its terms. */
    double worst_error, least_move;      /* Of inexact values, and beyond what a cast explains. */
} sums;

static double aim(const fx_trail *last, size_t i, bool with_lag)
{
    return fx_trail_values(last, FX_TRAIL_END)[i] +
           (with_lag ? fx_trail_values(last, FX_TRAIL_LAG)[i] : 0);
}

static void add_value(sums *s, double start, double end, double next_start)
{
    double step = end - start, error = error_of(next_start, end);
    double move = error == 0 ? step : next_start - start, spacing = spacing_at(next_start);
    s->count++;
    s->weights += end * end;
    s->step += step * step;
    s->move += move * move;
    s->error += error * error;
    s->onward += error * step;
    s->overshoot += error * move;
    s->overshoot_squares += error * move * error * move;
    s->worst_error = fmax(s->worst_error, fabs(error) - spacing);
    if (error != 0 && move == 0)
        s->dropped++;
    else if (error != 0)
        s->least_move = fmin(s->least_move, fabs(move) + spacing);
}

static sums compare(const fx_trail *next, const fx_trail *last, bool with_lag)
{
    sums s = {.least_move = INFINITY};
    for (size_t i = 0; i < last->count; i++)
        if (was_stepped(last, i))
            add_value(&s, fx_trail_values(last, FX_TRAIL_START)[i], aim(last, i, with_lag),
                      fx_trail_values(next, FX_TRAIL_START)[i]);
    return s;
}

static bool goes_onward(sums s)
{
    double chance = 2 / sqrt(s.count);
    return s.onward > (onward_cosine + chance) * sqrt(s.error) * sqrt(s.step);
}

static bool is_coarse(sums s)
{
    return s.error > coarse_error * coarse_error * s.step;
}

/* By what share the move is too long or too short for the step, beyond chance. */
static double misfit(sums s)
{
    double excess = fabs(s.overshoot) - 2 * sqrt(s.overshoot_squares);
    return excess > 0 ? excess / s.move : 0;
}

static bool is_rounded_to_a_grid(sums s)
{
    return s.dropped > 0 && s.worst_error <= most_rounding * s.least_move;
}

static fx_likeness judge(sums s)
{
    if (s.error <= negligible_error * negligible_error * s.step)
        return FX_LIKE;
    if (s.error < s.step && is_rounded_to_a_grid(s))
        return FX_LIKE;
    if (!is_coarse(s))
        return goes_onward(s) ? FX_UNLIKE : FX_LIKE;
    bool has_shrunk = s.move < s.step;
    if (!(s.error < s.step && has_shrunk))
        return FX_UNLIKE;
    return s.overshoot > 0 && misfit(s) > most_overshoot ? FX_OVERSHOOTS : FX_LIKE;
}

/* A difference that was packed with a residual aimed at the end plus the lag. Coarse errors are
 * about as large either way; in doubt the lag is kept, since it cannot be found again. */
static bool aimed_with_lag(sums plain, sums lagging)
{
    if (judge(plain) != judge(lagging))
        return judge(lagging) > judge(plain);
    if (is_coarse(plain))
        return misfit(lagging) <= misfit(plain);
    return lagging.error * plain.step < plain.error * lagging.step;
}

fx_likeness fx_trail_continues(fx_trail *next, const fx_trail *last)
{
    sums plain = compare(next, last, false), lagging = compare(next, last, true);
    bool with_lag = aimed_with_lag(plain, lagging);
    fx_likeness likeness = judge(with_lag ? lagging : plain);
    for (size_t i = 0; likeness != FX_UNLIKE && i < last->count; i++)
        if (was_stepped(last, i))
            fx_trail_values(next, FX_TRAIL_LAG)[i] =
                aim(last, i, with_lag) - fx_trail_values(next, FX_TRAIL_START)[i];
    return likeness;
}

bool fx_trail_resembles(const fx_trail *next, const fx_trail *last)
{
    sums s = compare(next, last, false);
    return s.error <= most_noise * most_noise * s.weights;
}
