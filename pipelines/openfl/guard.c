/* Compares a tensor with what it will decode to. Only one that has a single sign or extreme values
 * is at risk, so trained weights cost no more than a glance. */
#include "pipelines/openfl/layout.h"

#include <math.h>
#include <stdlib.h>

#include "pipelines/coding/delicate.h"

enum {
    FEWEST_VALUES = 8, /* Fewer often share a sign, or leave a gap, by chance. */
    FAR_WORSE_DB = 18, /* Three bits. */
    LARGE_OFFSET = 16, /* In deviations. */
    STRAY_FACTOR = 2,  /* Of a value that a model may divide by. */
    MANY_IN = 4,       /* More than one value in so many is too many to stray. */
};

/* Even STC, which keeps least, does better than this on ordinary values. */
static const double erased_db = 0.1;
/* The error is then half of the deviation. */
static const double blurred_db = 6;

typedef struct {
    const float *before, *after;
    size_t count;
    int sign;      /* 1 or -1 if all values but zeros have that sign, and else 0. */
    float extreme; /* The magnitude from which values stand apart, or infinity. */
    double promised_db;
} outcome;

static int common_sign(const float *values, size_t count)
{
    bool positive = false, negative = false;
    for (size_t i = 0; i < count && !(positive && negative); i++) {
        positive |= values[i] > 0;
        negative |= values[i] < 0;
    }
    return positive - negative;
}

/* Of the values that are not extreme. The last two are sums of squares. */
typedef struct {
    size_t count;
    double mean, spread, error;
} ordinary_values;

static ordinary_values measure_ordinary(const outcome *o)
{
    ordinary_values v = {0};
    for (size_t i = 0; i < o->count; i++) {
        if (fabsf(o->before[i]) < o->extreme) {
            v.count++;
            v.mean += o->before[i];
        }
    }
    v.mean /= (double)FX_MAX(v.count, (size_t)1);
    for (size_t i = 0; i < o->count; i++) {
        if (fabsf(o->before[i]) < o->extreme) {
            double deviation = o->before[i] - v.mean, error = (double)o->after[i] - o->before[i];
            v.spread += deviation * deviation;
            v.error += error * error;
        }
    }
    return v;
}

/* Each of these two returns what went wrong, or NULL. */

static const char *harm_to_spread(const outcome *o)
{
    ordinary_values v = measure_ordinary(o);
    if (v.count < FEWEST_VALUES || v.error == 0)
        return NULL;
    double offset = v.mean * v.mean * (double)v.count;
    double db = 10 * log10((v.spread > 0 ? v.spread : offset) / v.error);
    if (isfinite(o->extreme) && db < fmax(o->promised_db - FAR_WORSE_DB, erased_db))
        return "its extreme values, such as a mask's, drown the rest";
    if (v.spread > 0 && offset > LARGE_OFFSET * LARGE_OFFSET * v.spread && db < blurred_db)
        return "its values share a large offset, which drowns their differences";
    return NULL;
}

static const char *harm_to_sign(const outcome *o)
{
    size_t strays = 0;
    for (size_t i = 0; i < o->count; i++) {
        double before = (double)o->sign * o->before[i], after = (double)o->sign * o->after[i];
        if (after < 0 || (after == 0 && before > 0))
            return o->sign > 0 ? "it has no negative value, like a variance, and some turn "
                                 "negative or zero"
                               : "it has no positive value, like a mask, and some turn positive "
                                 "or zero";
        strays += before > 0 && (after > STRAY_FACTOR * before || before > STRAY_FACTOR * after);
    }
    return strays > o->count / MANY_IN
               ? "its values have one sign, like a variance's, and many double or halve"
               : NULL;
}

/* Adam's second moment is one too. Among numbered arrays, only the role and the sign tell. */
static bool is_variance(const fx_tensor *tensor)
{
    if (tensor->role == FX_ROLE_STATISTIC)
        return !strstr(tensor->name, "mean");
    return strstr(tensor->name, "variance") || fx_ends_with(tensor->name, "_var") ||
           fx_ends_with(tensor->name, "exp_avg_sq");
}

/* What no model survives, or NULL. */
static const char *ruin(const outcome *o, const fx_tensor *tensor)
{
    bool must_be_positive = o->sign > 0 && is_variance(tensor);
    bool must_be_whole = tensor->role == FX_ROLE_OPAQUE;
    for (size_t i = 0; i < o->count; i++) {
        if (must_be_positive && (o->after[i] < 0 || (o->after[i] == 0 && o->before[i] > 0)))
            return "it is a variance, and some values turn negative or zero";
        if (o->sign < 0 && o->before[i] == 0 && fabsf(o->after[i]) > 1)
            return "it has no positive value, like a mask, and its zeros are lost";
        if (must_be_whole && fabsf(o->after[i] - o->before[i]) >= 0.5F)
            return "it holds integers, such as indices, and some change";
    }
    return isfinite(o->extreme) ? harm_to_spread(o) : NULL;
}

static fx_status judge(const outcome *o, const fx_step *step, const fx_tensor *tensor,
                       const fx_context *ctx, fx_error *err)
{
    const char *harm = ruin(o, tensor);
    if (harm)
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            FX_HINT("%s quantize, or zstd, keeps such values", fx_option("pipeline")),
            "'%s' would ruin it: %s", step->stage->name, harm);
    if (!o->sign || o->count < FEWEST_VALUES)
        return FX_OK;
    harm = harm_to_sign(o);
    harm = harm ? harm : harm_to_spread(o);
    if (harm)
        fx_warn(ctx,
                "tensor '%s' %s comes out of '%s' far worse than its setting promises: %s; "
                "'quantize' and 'zstd' keep such values",
                tensor->name, fx_tensor_shape_label(tensor).text, step->stage->name, harm);
    return FX_OK;
}

fx_status fx_layout_forward(const fx_step *step, const fx_tensor *tensor, float *values,
                            fx_layout_output *out, const fx_context *ctx, fx_error *err)
{
    outcome o = {.after = values, .count = tensor->count};
    o.sign = common_sign(values, o.count);
    o.extreme = o.count >= FEWEST_VALUES ? fx_extreme_threshold(values, o.count) : INFINITY;
    out->wants_decoded =
        o.sign || isfinite(o.extreme) || (o.count && tensor->role == FX_ROLE_OPAQUE);
    if (!out->wants_decoded)
        return step->stage->layout->forward(step, tensor, values, out, ctx, err);

    float *before = fx_allocate_large(o.count * sizeof *values);
    if (!before)
        return fx_out_of_memory(err);
    o.before = memcpy(before, values, o.count * sizeof *values);
    fx_status st = step->stage->layout->forward(step, tensor, values, out, ctx, err);
    o.promised_db = out->promised_db;
    if (st == FX_OK)
        st = judge(&o, step, tensor, ctx, err);
    free(before);
    return st;
}
