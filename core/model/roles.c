/* The role of a tensor, from its place among numbered tensors, or as the user states it. */
#include "core/model/roles.h"

#include <ctype.h>
#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>

bool fx_tensor_is_vector(const fx_tensor *tensor)
{
    size_t long_axes = 0;
    for (size_t i = 0; i < tensor->rank; i++)
        long_axes += tensor->shape[i] > 1;
    return long_axes <= 1;
}

/* The tensor whose number is `step` higher, for names such as "7", "arr_7" and "norm/vars/3".
 * The order in a file counts for nothing: safetensors puts "arr_10" before "arr_2". */
static fx_tensor *neighbour(fx_model *model, const fx_tensor *tensor, int step)
{
    enum { MOST_DIGITS = 9 };
    int length = (int)strlen(tensor->name), stem = length;
    while (stem && length - stem < MOST_DIGITS && isdigit((unsigned char)tensor->name[stem - 1]))
        stem--;
    if (stem == length)
        return NULL;
    long number = strtol(tensor->name + stem, NULL, 10) + step;
    const fx_tensor *found = NULL;
    for (int width = length - stem; width > 0 && number >= 0 && !found; width--) {
        fx_line name = {""};
        fx_line_add(&name, "", "%.*s%0*ld", stem, tensor->name, width, number);
        found = fx_model_find(model, name.text);
    }
    return found ? &model->tensors[found - model->tensors] : NULL;
}

/* The same, if it is a float of the same shape. NULL has no sibling. */
static fx_tensor *sibling(fx_model *model, const fx_tensor *tensor, int step)
{
    fx_tensor *found = tensor ? neighbour(model, tensor, step) : NULL;
    return found && fx_dtype_is_float(found->dtype) && fx_tensor_same_shape(found, tensor) ? found
                                                                                           : NULL;
}

typedef struct {
    fx_model *model;
    const fx_model *values;
    fx_scratch scratch;
} search;

/* How many values of a tensor's first chunk are of each kind. */
typedef struct {
    size_t all, positive, negative, fractions;
} tally;

static fx_status tally_values(search *s, const fx_tensor *tensor, tally *seen, fx_error *err)
{
    *seen = (tally){0};
    tensor = s->values ? fx_model_find(s->values, tensor->name) : NULL;
    if (!tensor || !tensor->count || fx_dtype_is_complex(tensor->dtype))
        return FX_OK;
    size_t count = fx_chunk_values(tensor, 0);
    fx_scratch_rewind_all(&s->scratch);
    double *values = fx_scratch_push(&s->scratch, count * sizeof *values);
    if (!values)
        return fx_out_of_memory(err);
    fx_reader *reader = NULL;
    fx_status st = fx_reader_new(&reader, s->values, tensor, err);
    if (st == FX_OK)
        st = fx_reader_read_doubles(reader, 0, values, &s->scratch, err);
    fx_reader_free(reader);
    for (; st == FX_OK && seen->all < count; seen->all++) {
        double value = values[seen->all];
        seen->positive += value > 0;
        seen->negative += value < 0;
        seen->fractions += value > floor(value);
    }
    return st;
}

static fx_status check_variance(search *s, const fx_tensor *tensor, bool *may_be, fx_error *err)
{
    tally seen;
    FX_TRY(tally_values(s, tensor, &seen, err));
    *may_be = seen.positive && !seen.negative;
    return FX_OK;
}

static void mark_statistics(search *s, fx_tensor *variance)
{
    variance->role = sibling(s->model, variance, -1)->role = FX_ROLE_STATISTIC;
}

/* PyTorch's order: mean, variance, counter. A counter may have been made a float: a scalar by
 * Flower's average, which gives it fractions, or a vector of one by OpenFL. */
static fx_status find_with_counter(search *s, fx_tensor *variance, fx_tensor *counter,
                                   fx_error *err)
{
    bool is_found = fx_tensor_holds_integers(counter);
    tally count = {0};
    if (!is_found)
        FX_TRY(check_variance(s, variance, &is_found, err));
    if (is_found && !fx_tensor_holds_integers(counter))
        FX_TRY(tally_values(s, counter, &count, err));
    if (is_found && !count.negative && !(count.fractions && counter->rank > 0)) {
        mark_statistics(s, variance);
        counter->role = FX_ROLE_COUNTER;
    }
    return FX_OK;
}

/* Fewer values than this may all be positive by chance, and one in as many of a scale may not. */
enum { TELLING_VALUES = 16 };

/* Clears `may_be` if the tensor is nearly all positive, as a norm's scale is. */
static fx_status rule_out_scale(search *s, const fx_tensor *tensor, bool *may_be, fx_error *err)
{
    tally seen = {0};
    if (*may_be)
        FX_TRY(tally_values(s, tensor, &seen, err));
    *may_be = seen.all - seen.positive > seen.all / TELLING_VALUES;
    return FX_OK;
}

/* Keras's order: an optional scale, then shift, mean and variance. Other layers also end in a
 * positive vector, but have a scale where the shift would be or, in a row of three, the mean. */
static fx_status find_without_counter(search *s, fx_tensor *variance, bool *is_found, fx_error *err)
{
    const fx_tensor *mean = sibling(s->model, variance, -1), *shift = sibling(s->model, mean, -1);
    *is_found = false;
    if (!shift)
        return FX_OK;
    bool is_row_of_three = !sibling(s->model, shift, -1);
    FX_TRY(check_variance(s, variance, is_found, err));
    if (is_row_of_three || variance->count >= TELLING_VALUES)
        FX_TRY(rule_out_scale(s, shift, is_found, err));
    if (is_row_of_three)
        FX_TRY(rule_out_scale(s, mean, is_found, err));
    if (*is_found)
        mark_statistics(s, variance);
    return FX_OK;
}

/* Looks for a batch norm whose variance is `last`, and for any that come straight before it. */
static fx_status find_ending_at(search *s, fx_tensor *last, fx_error *err)
{
    if (!fx_dtype_is_float(last->dtype) || !fx_tensor_is_vector(last) ||
        !sibling(s->model, last, -1) || sibling(s->model, last, 1))
        return FX_OK;
    fx_tensor *next = neighbour(s->model, last, 1);
    if (next && next->count == 1 && next->rank <= 1)
        FX_TRY(find_with_counter(s, last, next, err));
    bool is_found = false;
    if (last->role != FX_ROLE_STATISTIC)
        FX_TRY(find_without_counter(s, last, &is_found, err));
    while (is_found) {
        fx_tensor *scale_or_variance = sibling(s->model, last, -3);
        last = sibling(s->model, scale_or_variance, -1);
        FX_TRY(find_without_counter(s, last, &is_found, err));
        if (!is_found) {
            last = scale_or_variance;
            FX_TRY(find_without_counter(s, last, &is_found, err));
        }
    }
    return FX_OK;
}

/* What was made of a site's values counts for nothing against the base, which all sites share. */
static void adopt_roles(fx_model *model, const fx_model *base)
{
    for (fx_tensor *tensor = model->tensors; tensor < model->tensors + model->count; tensor++) {
        const fx_tensor *namesake = fx_model_find(base, tensor->name);
        if (!namesake)
            continue;
        tensor->role = namesake->role;
        tensor->role_source = namesake->role_source;
        tensor->role = fx_role_by_name(tensor);
    }
}

fx_status fx_roles_settle(fx_model *model, const fx_model *values, fx_error *err)
{
    if (values && values != model)
        adopt_roles(model, values);
    search s = {.model = model, .values = values};
    fx_status st = FX_OK;
    for (fx_tensor *t = model->tensors; t < model->tensors + model->count && st == FX_OK; t++) {
        if (t->role_source == FX_ROLE_BY_NAME) {
            st = find_ending_at(&s, t, err);
            t->role_source = FX_ROLE_SETTLED;
        }
    }
    fx_scratch_release(&s.scratch);
    return st;
}

fx_status fx_roles_state(fx_model *model, const char *statement, fx_error *err)
{
    const char *equals = strrchr(statement, '=');
    fx_role role = 0;
    while (equals && role < FX_ROLES && !fx_streq(equals + 1, fx_role_name(role)))
        role++;
    if (!equals || role == FX_ROLES)
        return fx_fail_with_hint(err, FX_ERR_USAGE,
                                 "give GLOB=weight, GLOB=statistic, GLOB=counter or GLOB=opaque",
                                 "'%s' names no role", statement);
    const char *glob = fx_arena_copy(&model->arena, statement, (size_t)(equals - statement));
    if (!glob)
        return fx_out_of_memory(err);

    bool has_match = false;
    for (fx_tensor *tensor = model->tensors; tensor < model->tensors + model->count; tensor++) {
        if (fnmatch(glob, tensor->name, 0) != 0)
            continue;
        if (role == FX_ROLE_WEIGHT && fx_tensor_holds_integers(tensor))
            return fx_fail_with_hint(err, FX_ERR_USAGE, "narrow the glob to tensors of floats",
                                     "'%s' matches tensor '%s', which is %s and cannot be a weight",
                                     glob, tensor->name, fx_dtype_name(tensor->dtype));
        tensor->role = role;
        tensor->role_source = FX_ROLE_STATED;
        has_match = true;
    }
    return has_match ? FX_OK
                     : fx_fail_with_hint(err, FX_ERR_USAGE,
                                         "a glob must match a whole name, as in '*.norm.var'",
                                         "no tensor matches the glob of '%s'", statement);
}
